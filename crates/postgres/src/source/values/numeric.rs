//! The binary form of `numeric`: digits in base 10,000, aligned at the decimal point.

use arrow::buffer::MutableBuffer;

const NEGATIVE: u16 = 0x4000;
const NAN: u16 = 0xC000;
const INFINITY: u16 = 0xD000;

const POWERS: [i128; 39] = {
    let (mut powers, mut exponent) = ([1; 39], 1);
    while exponent < powers.len() {
        powers[exponent] = powers[exponent - 1] * 10;
        exponent += 1;
    }
    powers
};

pub struct Number<'a> {
    /// The power of 10,000 of the first digit.
    weight: i32,
    sign: u16,
    /// Decimals to print.
    scale: u16,
    digits: &'a [[u8; 2]],
}

impl<'a> Number<'a> {
    #[inline]
    pub fn read(bytes: &'a [u8]) -> Option<Self> {
        let [_count, weight, sign, scale, digits @ ..] = bytes.as_chunks().0 else { return None };
        let (weight, sign) = (i16::from_be_bytes(*weight).into(), u16::from_be_bytes(*sign));
        Some(Self { weight, sign, scale: u16::from_be_bytes(*scale), digits })
    }

    /// `None` unless it fits without rounding.
    #[inline]
    pub fn unscaled(&self, precision: u8, scale: u8) -> Option<i128> {
        if self.sign > NEGATIVE {
            return None;
        }
        let (mut value, mut exponent) = (0_i128, self.weight * 4 + i32::from(scale));
        for digit in self.digits {
            let digit = u16::from_be_bytes(*digit);
            let part = match exponent {
                0..=34 => i128::from(digit) * POWERS[exponent as usize],
                35.. => i128::from(digit).checked_mul(*POWERS.get(exponent as usize)?)?,
                _ => {
                    let divisor = *[10, 100, 1_000].get((-exponent - 1) as usize)?;
                    (digit % divisor == 0).then_some(i128::from(digit / divisor))?
                }
            };
            value = value.checked_add(part)?;
            exponent -= 4;
        }
        (value < POWERS[usize::from(precision)]).then_some(if self.sign == NEGATIVE { -value } else { value })
    }

    /// As the server prints it.
    pub fn print(&self, out: &mut MutableBuffer) {
        match self.sign {
            0 => {}
            NEGATIVE => out.push(b'-'),
            NAN => return out.extend_from_slice(b"NaN"),
            INFINITY => return out.extend_from_slice(b"Infinity"),
            _ => return out.extend_from_slice(b"-Infinity"),
        }
        let decimals = |weight: i32| {
            let digit = usize::try_from(self.weight - weight).ok().and_then(|at| self.digits.get(at));
            let digit = digit.map_or(0, |digit| u16::from_be_bytes(*digit));
            [1_000, 100, 10, 1].map(|place| b'0' + (digit / place % 10) as u8)
        };
        let first = decimals(self.weight.max(0));
        out.extend_from_slice(&first[first.iter().position(|decimal| *decimal != b'0').unwrap_or(3)..]);
        (0..self.weight).rev().for_each(|weight| out.extend_from_slice(&decimals(weight)));
        if self.scale > 0 {
            out.push(b'.');
        }
        for (weight, printed) in (1..).zip((0..usize::from(self.scale)).step_by(4)) {
            out.extend_from_slice(&decimals(-weight)[..(usize::from(self.scale) - printed).min(4)]);
        }
    }
}
