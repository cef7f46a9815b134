//! Makes a new input out of known ones.

use fastrand::Rng;

use crate::engine::Input;

pub const MAX_PARTS: usize = 64;
pub const MAX_PART_LEN: usize = 4096;

pub fn mutate(corpus: &[Input], mend: fn(&mut [u8], &mut Rng), rng: &mut Rng) -> Input {
    let mut input = rng.choice(corpus).unwrap().clone();
    for _ in 0..1 << rng.u8(..4) {
        let donor = rng.choice(corpus).and_then(|donor| rng.choice(donor)).unwrap();
        let [at, other] = [(); 2].map(|()| rng.usize(..input.len()));
        match rng.u8(..12) {
            0 if input.len() > 1 => drop(input.remove(at)),
            1 => input.swap(at, other),
            2 => input.insert(at, input[other].clone()),
            3 => input.insert(at, donor.clone()),
            _ => {
                change(&mut input[at], donor, rng);
                input[at].truncate(MAX_PART_LEN);
                if rng.u8(..4) > 0 {
                    mend(&mut input[at], rng);
                }
            }
        }
        input.truncate(MAX_PARTS);
    }
    input
}

fn change(part: &mut Vec<u8>, donor: &[u8], rng: &mut Rng) {
    let at = rng.usize(..=part.len());
    let rest = &mut part[at..];
    let mut overwrite =
        |bytes: &[u8]| rest.iter_mut().zip(bytes).for_each(|(to, &from)| *to = from);
    match rng.u8(..16) {
        0..2 => overwrite(&[rng.u8(..)]),
        2..4 => overwrite(&boundary(rng).to_le_bytes()[..1 << rng.u8(..4)]),
        4..6 => overwrite(&boundary(rng).to_be_bytes()[8 - (1 << rng.u8(..4))..]),
        6 => overwrite(excerpt(donor.get(at..).unwrap_or_default(), 0, rng)),
        7..9 if at < part.len() => part[at] ^= 1 << rng.u8(..8),
        9..11 if at < part.len() => part[at] = part[at].wrapping_add_signed(rng.i8(-8..=8)),
        11 => part.truncate(at),
        12 => drop(part.drain(at..at + excerpt(part, at, rng).len())),
        13 => {
            let digits = part[at..].iter().take_while(|byte| byte.is_ascii_digit()).count();
            part.splice(at..at + digits, boundary(rng).to_string().into_bytes());
        }
        14 => drop(part.splice(at..at, vec![rng.u8(..); rng.usize(..1500)])),
        _ => drop(part.splice(at..at, excerpt(donor, rng.usize(..=donor.len()), rng).to_vec())),
    }
}

/// A number at or beside a power of two.
fn boundary(rng: &mut Rng) -> u64 {
    let bits = [rng.u32(..=16), rng.u32(..=16), 31, 32, 63, 64][rng.usize(..6)];
    1_u64.unbounded_shl(bits).wrapping_add_signed(rng.i64(-1..=1))
}

fn excerpt<'a>(bytes: &'a [u8], start: usize, rng: &mut Rng) -> &'a [u8] {
    &bytes[start..bytes.len().min(start + rng.usize(1..=24))]
}
