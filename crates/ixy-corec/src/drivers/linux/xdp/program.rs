//! The XDP program: frames of the chosen flows go to their queue's socket, the rest to the kernel.

use libc::{
    BPF_ADD, BPF_ALU, BPF_AND, BPF_B, BPF_H, BPF_IMM, BPF_JEQ, BPF_JGT, BPF_JMP, BPF_LD, BPF_LDX,
    BPF_LSH, BPF_MEM, BPF_W, BPF_X,
};

use crate::drivers::linux::flows::{self, ETHERTYPE, Flow, IP_HEADER, Step, VLAN_TYPES};

// What `linux/bpf.h` adds to classic BPF.
const ALU64: u32 = 0x07;
const DOUBLE_WORD: u32 = 0x18;
const MOV: u32 = 0xb0;
const TO_BIG_ENDIAN: u32 = 0xd8;
const JNE: u32 = 0x50;
const JLT: u32 = 0xa0;
const CALL: u32 = 0x80;
const EXIT: u32 = 0x90;
const PSEUDO_MAP_FD: u8 = 1;
const REDIRECT_MAP: i32 = 51;
const XDP_PASS: i32 = 2;

// The fields of `struct xdp_md`.
const DATA: i16 = 0;
const DATA_END: i16 = 4;
const RX_QUEUE_INDEX: i16 = 16;

// Registers. R1 holds the context until the call.
const VALUE: u8 = 0;
const CONTEXT: u8 = 1;
const CURSOR: u8 = 6;
const END: u8 = 7;

/// `struct bpf_insn`.
#[repr(C)]
#[derive(Clone, Copy)]
pub(super) struct Instruction {
    code: u8,
    registers: u8,
    offset: i16,
    immediate: i32,
}

fn op(code: u32, target: u8, source: u8, offset: i16, immediate: i32) -> Instruction {
    let (low, high) = if cfg!(target_endian = "big") { (source, target) } else { (target, source) };
    Instruction { code: code as u8, registers: high << 4 | low, offset, immediate }
}

/// The program for the socket map with descriptor `map`.
pub(super) fn assemble(flows: &[Flow], map: i32) -> Vec<Instruction> {
    let redirect = [
        op(BPF_LDX | BPF_MEM | BPF_W, 2, CONTEXT, RX_QUEUE_INDEX, 0),
        op(BPF_LD | BPF_IMM | DOUBLE_WORD, 1, PSEUDO_MAP_FD, 0, map),
        op(0, 0, 0, 0, 0),
        // What happens on a queue that has no socket.
        op(ALU64 | MOV, 3, 0, 0, XDP_PASS),
        op(BPF_JMP | CALL, 0, 0, 0, REDIRECT_MAP),
        op(BPF_JMP | EXIT, 0, 0, 0, 0),
    ];
    if flows.is_empty() {
        return redirect.into();
    }
    let mut program = vec![op(BPF_LDX | BPF_MEM | BPF_W, END, CONTEXT, DATA_END, 0)];
    for rule in flows::rules(flows) {
        // Built from the end, so that each step knows how far a failure must jump.
        let mut code = redirect.to_vec();
        rule.iter().rev().for_each(|step| prepend(step, &mut code));
        program.push(op(BPF_LDX | BPF_MEM | BPF_W, CURSOR, CONTEXT, DATA, 0));
        program.extend(code);
    }
    program.extend([op(ALU64 | MOV, VALUE, 0, 0, XDP_PASS), op(BPF_JMP | EXIT, 0, 0, 0, 0)]);
    program
}

fn prepend(step: &Step, code: &mut Vec<Instruction>) {
    let to_next_rule = code.len() as i16;
    let swap = op(BPF_ALU | TO_BIG_ENDIAN, VALUE, 0, 0, 16);
    let (size, offset, body) = match step {
        Step::SkipTag => {
            let is_tag = op(BPF_JMP | BPF_JEQ, VALUE, 0, 1, VLAN_TYPES[0].into());
            let is_no_tag = op(BPF_JMP | JNE, VALUE, 0, 1, VLAN_TYPES[1].into());
            let skip = op(ALU64 | BPF_ADD, CURSOR, 0, 0, 4);
            (BPF_H, ETHERTYPE, vec![swap, is_tag, is_no_tag, skip])
        }
        Step::SkipIpv4Header => {
            let words = op(ALU64 | BPF_AND, VALUE, 0, 0, 0xf);
            let bytes = op(ALU64 | BPF_LSH, VALUE, 0, 0, 2);
            let skip = op(ALU64 | BPF_ADD | BPF_X, CURSOR, VALUE, 0, 0);
            (BPF_B, IP_HEADER, vec![words, bytes, skip])
        }
        Step::Require { offset, mask, range } => {
            let masked = op(ALU64 | BPF_AND, VALUE, 0, 0, (*mask).into());
            let below = op(BPF_JMP | JLT, VALUE, 0, to_next_rule + 1, (*range.start()).into());
            let above = op(BPF_JMP | BPF_JGT, VALUE, 0, to_next_rule, (*range.end()).into());
            (BPF_H, *offset, vec![swap, masked, below, above])
        }
    };
    let checked_load = [
        op(ALU64 | MOV | BPF_X, VALUE, CURSOR, 0, 0),
        op(ALU64 | BPF_ADD, VALUE, 0, 0, i32::from(offset) + 2),
        op(BPF_JMP | BPF_JGT | BPF_X, VALUE, END, to_next_rule + body.len() as i16 + 1, 0),
        op(BPF_LDX | BPF_MEM | size, VALUE, CURSOR, offset as i16, 0),
    ];
    code.splice(..0, checked_load.into_iter().chain(body));
}
