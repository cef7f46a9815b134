//! The library against etherparse, against published values, and against arbitrary bytes.

mod damage;
mod editing;
mod exercise;
mod fragments;
mod parsing;
mod samples;
mod tunnels;
mod values;
