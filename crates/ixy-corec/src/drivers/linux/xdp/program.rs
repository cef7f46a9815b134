//! The XDP program: a translation of the selection's classic filter, whose frames go to their
//! queue's socket. The rest go to the kernel.

use libc::{
    BPF_ADD, BPF_ALU, BPF_B, BPF_H, BPF_IMM, BPF_IND, BPF_JA, BPF_JEQ, BPF_JGT, BPF_JMP, BPF_LD,
    BPF_LDX, BPF_MEM, BPF_MISC, BPF_RET, BPF_ST, BPF_STX, BPF_W, BPF_X, sock_filter,
};

/// The bytes in front of a frame that hold the time at which the program saw it.
pub(super) const STAMP_LEN: usize = 8;

// What `linux/bpf.h` adds to classic BPF.
const JMP32: u32 = 0x06;
const ALU64: u32 = 0x07;
const DOUBLE_WORD: u32 = 0x18;
const ATOMIC_ADD: u32 = 0xc0;
const MOV: u32 = 0xb0;
const TO_BIG_ENDIAN: u32 = 0xd8;
const JNE: u32 = 0x50;
const JLE: u32 = 0xb0;
const CALL: u32 = 0x80;
const EXIT: u32 = 0x90;
const PSEUDO_MAP_FD: u8 = 1;
const PSEUDO_MAP_VALUE: u8 = 2;
const XDP_PASS: i32 = 2;

// Helper functions.
const MONOTONIC_TIME: i32 = 5;
const REDIRECT_MAP: i32 = 51;
const ADJUST_METADATA: i32 = 54;

// The fields of `struct xdp_md`.
const DATA: i16 = 0;
const DATA_END: i16 = 4;
const METADATA: i16 = 8;
const RX_QUEUE_INDEX: i16 = 16;

// Registers. A call takes its arguments from 1 on, leaves its result in 0, and keeps only 6 to 9.
const A: u8 = 0;
const CONTEXT: u8 = 6;
const X: u8 = 7;
const SCRATCH: [u8; 5] = [2, 3, 4, 5, 8];
const POINTER: u8 = 9;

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

fn copy(target: u8, source: u8) -> Instruction {
    op(ALU64 | MOV | BPF_X, target, source, 0, 0)
}

fn read_context(target: u8, field: i16) -> Instruction {
    op(BPF_LDX | BPF_MEM | BPF_W, target, CONTEXT, field, 0)
}

fn call(helper: i32) -> Instruction {
    op(BPF_JMP | CALL, 0, 0, 0, helper)
}

fn pass() -> [Instruction; 2] {
    [op(ALU64 | MOV, A, 0, 0, XDP_PASS), op(BPF_JMP | EXIT, 0, 0, 0, 0)]
}

/// The descriptors of the program's maps.
pub(super) struct Maps {
    /// From queue numbers to sockets.
    pub sockets: i32,
    /// One count: of the chosen frames whose queue had no socket.
    pub unbound: i32,
}

pub(super) fn assemble(filter: &[sock_filter], maps: &Maps, stamps: bool) -> Vec<Instruction> {
    let mut program = vec![copy(CONTEXT, 1)];
    // Where each classic instruction starts, and the jumps with the instructions that they lead to.
    let (mut starts, mut jumps) = (Vec::new(), Vec::new());
    for (index, classic) in filter.iter().enumerate() {
        starts.push(program.len());
        let mut jump = |program: &mut Vec<_>, code, distance: usize| {
            jumps.push((program.len(), index + 1 + distance));
            let value = if code == BPF_JMP | BPF_JA { 0 } else { classic.k.cast_signed() };
            program.push(op(code, A, 0, 0, value));
        };
        match u32::from(classic.code) {
            BPF_RET if classic.k == 0 => program.extend(pass()),
            BPF_RET => jump(&mut program, BPF_JMP | BPF_JA, filter.len() - index - 1),
            code if code == BPF_JMP | BPF_JA => jump(&mut program, code, classic.k as usize),
            code if code & 7 == BPF_JMP => {
                jump(&mut program, code & !7 | JMP32, classic.jt.into());
                jump(&mut program, BPF_JMP | BPF_JA, classic.jf.into());
            }
            code => program.extend(translate(code, classic.k)),
        }
    }
    starts.push(program.len());
    for (from, to) in jumps {
        program[from].offset = (starts[to] - from - 1) as i16;
    }
    if stamps {
        program.extend(stamp());
    }
    program.extend(redirect(maps));
    program
}

/// Translates those instructions other than jumps that the filters use.
fn translate(code: u32, k: u32) -> Vec<Instruction> {
    let register = if matches!(code & 7, BPF_LDX | BPF_STX) { X } else { A };
    let instruction = match (code & 7, code & 0xe0) {
        (BPF_LD, BPF_IND) => return load(code & 0x18, k as i16),
        (BPF_LD | BPF_LDX, BPF_IMM) => op(BPF_ALU | MOV, register, 0, 0, k.cast_signed()),
        (BPF_LD | BPF_LDX, BPF_MEM) => copy(register, SCRATCH[k as usize]),
        (BPF_ST | BPF_STX, _) => copy(SCRATCH[k as usize], register),
        (BPF_ALU, _) if code & BPF_X != 0 => op(code, A, X, 0, 0),
        (BPF_ALU, _) => op(code, A, 0, 0, k.cast_signed()),
        (BPF_MISC, 0) => copy(X, A),
        _ => unreachable!("no filter has the instruction {code:#x}"),
    };
    vec![instruction]
}

/// Loads A from `offset` bytes behind X, or passes the frame on if it ends before that.
fn load(size: u32, offset: i16) -> Vec<Instruction> {
    let len = match size {
        BPF_B => 1,
        BPF_H => 2,
        _ => 4,
    };
    let mut code = vec![
        read_context(POINTER, DATA),
        op(ALU64 | BPF_ADD | BPF_X, POINTER, X, 0, 0),
        copy(1, POINTER),
        op(ALU64 | BPF_ADD, 1, 0, 0, i32::from(offset) + len),
        read_context(A, DATA_END),
        op(BPF_JMP | JLE | BPF_X, 1, A, 2, 0),
    ];
    code.extend(pass());
    code.push(op(BPF_LDX | BPF_MEM | size, A, POINTER, offset, 0));
    code.extend((len > 1).then(|| op(BPF_ALU | TO_BIG_ENDIAN, A, 0, 0, 8 * len)));
    code
}

/// Writes the time in front of the frame, if the driver has room there.
fn stamp() -> [Instruction; 11] {
    [
        copy(1, CONTEXT),
        op(ALU64 | MOV, 2, 0, 0, -(STAMP_LEN as i32)),
        call(ADJUST_METADATA),
        op(BPF_JMP | JNE, A, 0, 7, 0),
        call(MONOTONIC_TIME),
        read_context(1, METADATA),
        read_context(2, DATA),
        copy(3, 1),
        op(ALU64 | BPF_ADD, 3, 0, 0, STAMP_LEN as i32),
        op(BPF_JMP | BPF_JGT | BPF_X, 3, 2, 1, 0),
        op(BPF_STX | BPF_MEM | DOUBLE_WORD, 1, A, 0, 0),
    ]
}

fn redirect(maps: &Maps) -> [Instruction; 12] {
    [
        read_context(2, RX_QUEUE_INDEX),
        op(BPF_LD | BPF_IMM | DOUBLE_WORD, 1, PSEUDO_MAP_FD, 0, maps.sockets),
        op(0, 0, 0, 0, 0),
        // What the call answers for a queue that has no socket.
        op(ALU64 | MOV, 3, 0, 0, XDP_PASS),
        call(REDIRECT_MAP),
        op(BPF_JMP | BPF_JEQ, A, 0, 1, XDP_PASS),
        op(BPF_JMP | EXIT, 0, 0, 0, 0),
        op(BPF_LD | BPF_IMM | DOUBLE_WORD, 1, PSEUDO_MAP_VALUE, 0, maps.unbound),
        op(0, 0, 0, 0, 0),
        op(ALU64 | MOV, 2, 0, 0, 1),
        op(BPF_STX | ATOMIC_ADD | DOUBLE_WORD, 1, 2, 0, 0),
        op(BPF_JMP | EXIT, 0, 0, 0, 0),
    ]
}
