// SPDX-License-Identifier: GPL-2.0

//! Each encoding follows the instruction that it stands for.

use super::{Operand, StoreInstruction};

type Decoder = fn(&[u8]) -> Option<StoreInstruction>;

/// Bytes behind an instruction must not count, and each shorter prefix of it must be rejected.
fn assert_decodes(decode: Decoder, bytes: &[u8], width: usize, source: Operand) {
    let expected = StoreInstruction {
        length: bytes.len(),
        width,
        source,
    };
    assert_eq!(decode(&[bytes, &[0x90; 4]].concat()), Some(expected));
    for length in 0..bytes.len() {
        assert_eq!(decode(&bytes[..length]), None, "{bytes:x?}, {length} bytes");
    }
}

#[test]
fn x86_stores_are_decoded() {
    use Operand::*;

    let cases: [(&[u8], usize, Operand); 11] = [
        // mov %eax,(%rdx)
        (b"\x89\x02", 4, Register(0)),
        // mov %rsi,(%rdi)
        (b"\x48\x89\x37", 8, Register(6)),
        // mov %r9d,(%r12)
        (b"\x45\x89\x0c\x24", 4, Register(9)),
        // mov %r15,0(%r13)
        (b"\x4d\x89\x7d\x00", 8, Register(15)),
        // mov %ecx,0x1000(%rax,%rbx,4)
        (b"\x89\x8c\x98\x00\x10\x00\x00", 4, Register(1)),
        // mov %ecx,0x10(,%rbx,4)
        (b"\x89\x0c\x9d\x10\x00\x00\x00", 4, Register(1)),
        // mov %rdx,0x10(%rip)
        (b"\x48\x89\x15\x10\x00\x00\x00", 8, Register(2)),
        // movl $0x12345678,8(%rax)
        (b"\xc7\x40\x08\x78\x56\x34\x12", 4, Immediate(0x1234_5678)),
        // movq $-2,(%rax)
        (b"\x48\xc7\x00\xfe\xff\xff\xff", 8, Immediate(u64::MAX - 1)),
        // movnti %r8,(%rax)
        (b"\x4c\x0f\xc3\x00", 8, Register(8)),
        // cs; cs; mov %eax,(%rdx)
        (b"\x2e\x2e\x89\x02", 4, Register(0)),
    ];
    for (bytes, width, source) in cases {
        assert_decodes(StoreInstruction::decode_x86, bytes, width, source);
    }
}

#[test]
fn other_x86_instructions_are_rejected() {
    // mov %ax,(%rdx); mov %al,(%rdx); mov %eax,%edx; xchg %eax,(%rdx); add %eax,(%rdx);
    // movups %xmm0,(%rdx); rep stosq; and C7 /1, which is undefined.
    let cases: [&[u8]; 8] = [
        b"\x66\x89\x02",
        b"\x88\x02",
        b"\x89\xc2",
        b"\x87\x02",
        b"\x01\x02",
        b"\x0f\x11\x02",
        b"\xf3\x48\xab",
        b"\xc7\x08\x00\x00\x00\x00",
    ];
    for bytes in cases {
        assert_eq!(StoreInstruction::decode_x86(bytes), None, "{bytes:x?}");
    }
}

#[test]
fn arm64_stores_are_decoded() {
    use Operand::*;

    let cases = [
        // str w1,[x0]
        (0xb900_0001_u32, 4, Register(1)),
        // str x30,[x2,#16]
        (0xf900_085e, 8, Register(30)),
        // str wzr,[x0]
        (0xb900_001f, 4, Immediate(0)),
        // str x3,[x0,x1,lsl #3]
        (0xf821_7803, 8, Register(3)),
        // stur w4,[x0,#-4]
        (0xb81f_c004, 4, Register(4)),
        // stlr x5,[x0]
        (0xc89f_fc05, 8, Register(5)),
    ];
    for (word, width, source) in cases {
        let bytes = word.to_le_bytes();
        assert_decodes(StoreInstruction::decode_arm64, &bytes, width, source);
    }
}

#[test]
fn other_arm64_instructions_are_rejected() {
    // ldr w1,[x0]; strh w1,[x0]; str x1,[x0],#8; str x1,[x0,#8]!; stp x1,x2,[x0]; str d0,[x0];
    // swp x1,x2,[x0].
    let cases = [
        0xb940_0001_u32,
        0x7900_0001,
        0xf800_8401,
        0xf800_8c01,
        0xa900_0801,
        0xfd00_0000,
        0xf821_8002,
    ];
    for word in cases {
        let decoded = StoreInstruction::decode_arm64(&word.to_le_bytes());
        assert_eq!(decoded, None, "{word:#x}");
    }
}

#[test]
fn native_decoder_is_chosen() {
    let store: &[u8] = match cfg!(target_arch = "aarch64") {
        true => b"\x01\x00\x00\xb9",
        false => b"\x89\x08",
    };
    assert_decodes(StoreInstruction::decode, store, 4, Operand::Register(1));
}
