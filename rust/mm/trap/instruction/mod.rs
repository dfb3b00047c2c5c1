// SPDX-License-Identifier: GPL-2.0

//! Decoding the instructions that compilers emit for a 32-bit or 64-bit store.
//!
//! The page fault gives the address, so only the value and the instruction's length are decoded.
//! The kernel's own decoders are not exported.

/// The longest instruction of any supported architecture.
pub(super) const MAX_LENGTH: usize = 15;

/// Where a store takes its value from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Operand {
    /// A general-purpose register, by its number in the instruction set.
    Register(u8),
    Immediate(u64),
}

/// A store that changes no register.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct StoreInstruction {
    /// The bytes of the instruction.
    pub(super) length: usize,
    /// The bytes that it stores: 4 or 8.
    pub(super) width: usize,
    pub(super) source: Operand,
}

impl StoreInstruction {
    /// Decodes the instruction at the front of `bytes`.
    #[inline]
    pub(super) fn decode(bytes: &[u8]) -> Option<Self> {
        match cfg!(target_arch = "aarch64") {
            true => Self::decode_arm64(bytes),
            false => Self::decode_x86(bytes),
        }
    }

    /// `MOV r/m, r` (89), `MOV r/m, imm32` (C7 /0) and `MOVNTI` (0F C3).
    fn decode_x86(bytes: &[u8]) -> Option<Self> {
        const REX_W: u8 = 8;
        const REX_R: u8 = 4;

        // Assemblers add segment prefixes to align branches. 64-bit mode ignores them.
        let is_padding = |byte: &&u8| matches!(byte, 0x26 | 0x2e | 0x36 | 0x3e);
        let (rex, rest) = match bytes.get(bytes.iter().take_while(is_padding).count()..)? {
            [rex @ 0x40..=0x4f, rest @ ..] => (*rex, rest),
            rest => (0, rest),
        };
        let (has_immediate, modrm, rest) = match rest {
            [0x89, modrm, rest @ ..] | [0x0f, 0xc3, modrm, rest @ ..] => (false, *modrm, rest),
            [0xc7, modrm, rest @ ..] => (true, *modrm, rest),
            _ => return None,
        };
        let (mode, register, memory) = (modrm >> 6, (modrm >> 3) & 7, modrm & 7);
        let (base, rest) = match (memory, rest) {
            (4, [sib, rest @ ..]) => (sib & 7, rest),
            (4, []) => return None,
            _ => (memory, rest),
        };
        let displacement_size = match (mode, base) {
            (0, 5) | (2, _) => 4,
            (0, _) => 0,
            (1, _) => 1,
            _ => return None,
        };
        let rest = rest.get(displacement_size..)?;
        let (source, rest) = match (has_immediate, register) {
            (false, _) => {
                let high_bit = u8::from(rex & REX_R != 0) << 3;
                (Operand::Register(high_bit | register), rest)
            }
            (true, 0) => {
                let (immediate, rest) = rest.split_first_chunk()?;
                let extended = i64::from(i32::from_le_bytes(*immediate));
                (Operand::Immediate(extended as u64), rest)
            }
            (true, _) => return None,
        };
        Some(Self {
            length: bytes.len() - rest.len(),
            width: if rex & REX_W != 0 { 8 } else { 4 },
            source,
        })
    }

    /// `STR` with an unsigned or register offset, `STUR` and `STLR`.
    fn decode_arm64(bytes: &[u8]) -> Option<Self> {
        /// The mask and the value of each. Bit 30, which is the width, is in no mask.
        const ENCODINGS: [(u32, u32); 4] = [
            (0xbfc0_0000, 0xb900_0000),
            (0xbfe0_0c00, 0xb820_0800),
            (0xbfe0_0c00, 0xb800_0000),
            (0xbfff_fc00, 0x889f_fc00),
        ];
        const ZERO_REGISTER: u8 = 31;

        let word = u32::from_le_bytes(*bytes.first_chunk()?);
        let is_store = ENCODINGS.iter().any(|(mask, value)| word & mask == *value);
        is_store.then_some(Self {
            length: size_of::<u32>(),
            width: if word & (1 << 30) != 0 { 8 } else { 4 },
            source: match word as u8 % 32 {
                ZERO_REGISTER => Operand::Immediate(0),
                number => Operand::Register(number),
            },
        })
    }
}

#[cfg(test)]
mod tests;
