//! One column's buffers, filled from either form of a value.

use std::mem::{replace, take};
use std::str::FromStr;

use arrow::array::{ArrayData, ArrayRef, NullBufferBuilder, make_array};
use arrow::buffer::{BooleanBuffer, Buffer, MutableBuffer};
use arrow::datatypes::{ArrowNativeType, DataType};
use wakelog_model::{Result, Type, decimal};

use super::{Codec, array, numeric, time};

pub enum Misfit {
    /// The column got NULL or the nearest value, and this is the server's text for the real one.
    Original(String),
    Malformed,
}

type Outcome = Result<(), Misfit>;

pub struct Column {
    codec: Codec,
    data_type: DataType,
    /// Bytes for each value, or 0 if `offsets` delimits them. A boolean takes a byte until the end.
    width: usize,
    values: MutableBuffer,
    offsets: Vec<i32>,
    nulls: NullBufferBuilder,
    elements: Option<Box<Column>>,
    any_bytes: bool,
}

impl Column {
    pub fn new(ty: &Type, codec: &Codec, any_bytes: bool) -> Self {
        let data_type = ty.arrow();
        Self {
            codec: codec.clone(),
            width: match ty {
                Type::Bool => 1,
                Type::Uuid => 16,
                _ => data_type.primitive_width().unwrap_or(0),
            },
            data_type,
            values: MutableBuffer::new(0),
            offsets: vec![0],
            nulls: NullBufferBuilder::new(0),
            elements: match (ty, codec) {
                (Type::List(ty), Codec::List(codec, _)) => Some(Box::new(Self::new(ty, codec, any_bytes))),
                _ => None,
            },
            any_bytes,
        }
    }

    pub fn push_null(&mut self) {
        match self.width {
            0 => self.offsets.push(self.offsets[self.offsets.len() - 1]),
            width => self.values.extend_zeros(width),
        }
        self.nulls.append_null();
    }

    #[inline]
    pub fn push_binary(&mut self, bytes: &[u8]) -> Outcome {
        match self.codec {
            Codec::Bool => self.fixed(sized::<1>(bytes)?[0]),
            Codec::Int32 if bytes.len() == 2 => self.fixed(i32::from(i16::from_be_bytes(sized(bytes)?))),
            Codec::Int32 => self.fixed(i32::from_be_bytes(sized(bytes)?)),
            Codec::Int64 if bytes.len() == 4 => self.fixed(i64::from(u32::from_be_bytes(sized(bytes)?))),
            Codec::Int64 => self.fixed(i64::from_be_bytes(sized(bytes)?)),
            // Text has only one NaN, and both forms must give the same bits.
            Codec::Float32 => match f32::from_be_bytes(sized(bytes)?) {
                value if value.is_nan() => self.fixed(f32::NAN),
                value => self.fixed(value),
            },
            Codec::Float64 => match f64::from_be_bytes(sized(bytes)?) {
                value if value.is_nan() => self.fixed(f64::NAN),
                value => self.fixed(value),
            },
            Codec::Decimal(precision, scale) => {
                let number = numeric::Number::read(bytes).ok_or(Misfit::Malformed)?;
                match number.unscaled(precision, scale) {
                    Some(value) => self.fixed(value),
                    None => {
                        let mut text = MutableBuffer::new(0);
                        number.print(&mut text);
                        self.refuse(&text)
                    }
                }
            }
            Codec::Numeric => {
                numeric::Number::read(bytes).ok_or(Misfit::Malformed)?.print(&mut self.values);
                self.end_value(self.values.len())
            }
            Codec::Money => self.fixed(i128::from(i64::from_be_bytes(sized(bytes)?))),
            Codec::Text => self.string(bytes),
            Codec::Jsonb => self.string(bytes.strip_prefix(&[1]).ok_or(Misfit::Malformed)?),
            Codec::Bytes => {
                self.values.extend_from_slice(bytes);
                self.end_value(self.values.len())
            }
            Codec::Uuid => self.fixed(i128::from_ne_bytes(sized(bytes)?)),
            Codec::Date => self.date(i32::from_be_bytes(sized(bytes)?)),
            Codec::Time => self.time(i64::from_be_bytes(sized(bytes)?)),
            Codec::Timestamp | Codec::TimestampTz => self.timestamp(i64::from_be_bytes(sized(bytes)?)),
            Codec::Printed | Codec::List(..) => Err(Misfit::Malformed),
        }
    }

    pub fn push_text(&mut self, text: &[u8]) -> Outcome {
        match self.codec {
            Codec::Bool => self.fixed(u8::from(text == b"t")),
            Codec::Int32 => self.fixed(parse::<i32>(text)?),
            Codec::Int64 => self.fixed(parse::<i64>(text)?),
            Codec::Float32 => self.fixed(parse::<f32>(text)?),
            Codec::Float64 => self.fixed(parse::<f64>(text)?),
            Codec::Decimal(precision, scale) => {
                match str::from_utf8(text).ok().and_then(|text| decimal::parse(text, precision, scale)) {
                    Some(value) => self.fixed(value),
                    None => self.refuse(text),
                }
            }
            Codec::Money => {
                let digits = text.iter().filter(|byte| byte.is_ascii_digit());
                let amount = digits.fold(0, |amount, digit| amount * 10 + i128::from(digit - b'0'));
                self.fixed(if text.contains(&b'-') { -amount } else { amount })
            }
            Codec::Numeric | Codec::Text | Codec::Jsonb | Codec::Printed => self.string(text),
            Codec::Bytes => {
                let (digits, start) =
                    (text.strip_prefix(b"\\x").ok_or(Misfit::Malformed)?, self.values.len());
                self.values.extend_zeros(digits.len() / 2);
                hex::decode_to_slice(digits, &mut self.values[start..]).map_err(|_| Misfit::Malformed)?;
                self.end_value(self.values.len())
            }
            Codec::Uuid => {
                let id = uuid::Uuid::try_parse_ascii(text).map_err(|_| Misfit::Malformed)?;
                self.fixed(i128::from_ne_bytes(id.into_bytes()))
            }
            Codec::Date => self.date(time::parse_date(text).ok_or(Misfit::Malformed)?),
            Codec::Time => self.time(time::parse_time(text).ok_or(Misfit::Malformed)?),
            Codec::Timestamp | Codec::TimestampTz => {
                self.timestamp(time::parse_timestamp(text).ok_or(Misfit::Malformed)?)
            }
            Codec::List(_, delimiter) => self.list(text, delimiter),
        }
    }

    pub fn take(&mut self, more: bool) -> Result<ArrayRef> {
        let room = |used: usize| if more { used + used / 16 } else { 0 };
        let (rows, bytes) = (self.nulls.len(), self.values.len());
        let mut values = replace(&mut self.values, MutableBuffer::new(room(bytes)));
        let data = ArrayData::builder(self.data_type.clone()).len(rows).nulls(self.nulls.finish());
        // Whoever bounds memory by a batch's length must not be misled by what it has reserved.
        if values.capacity() > bytes + bytes / 4 + 1024 {
            values.shrink_to_fit();
        }
        let data = match self.width {
            0 => {
                let offsets = take(&mut self.offsets);
                self.offsets.reserve(room(rows));
                self.offsets.push(0);
                let data = data.add_buffer(Buffer::from_vec(offsets));
                match &mut self.elements {
                    Some(elements) => data.add_child_data(elements.take(more)?.to_data()),
                    None => data.add_buffer(values.into()),
                }
            }
            1 => data.add_buffer(BooleanBuffer::collect_bool(rows, |row| values[row] != 0).into_inner()),
            _ => data.add_buffer(values.into()),
        };
        Ok(make_array(data.build()?))
    }

    #[inline]
    fn fixed(&mut self, value: impl ArrowNativeType) -> Outcome {
        self.values.push(value);
        self.nulls.append_non_null();
        Ok(())
    }

    #[inline]
    fn end_value(&mut self, end: usize) -> Outcome {
        self.offsets.push(end as i32);
        self.nulls.append_non_null();
        Ok(())
    }

    #[inline]
    fn string(&mut self, text: &[u8]) -> Outcome {
        if self.any_bytes && str::from_utf8(text).is_err() {
            return self.refuse(text);
        }
        self.values.extend_from_slice(text);
        self.end_value(self.values.len())
    }

    #[cold]
    fn refuse(&mut self, text: &[u8]) -> Outcome {
        self.push_null();
        Err(original(text))
    }

    fn date(&mut self, days: i32) -> Outcome {
        let unix = days.saturating_add(time::EPOCH_DAYS);
        self.fixed(unix.clamp(*Type::DATES.start(), *Type::DATES.end()))?;
        if Type::DATES.contains(&unix) { Ok(()) } else { Err(Misfit::Original(time::print_date(days))) }
    }

    fn time(&mut self, micros: i64) -> Outcome {
        if micros < time::DAY { self.fixed(micros) } else { self.refuse(b"24:00:00") }
    }

    #[inline]
    fn timestamp(&mut self, micros: i64) -> Outcome {
        let unix = micros.saturating_add(time::EPOCH_MICROS);
        self.fixed(unix.clamp(*Type::TIMESTAMPS.start(), *Type::TIMESTAMPS.end()))?;
        match Type::TIMESTAMPS.contains(&unix) {
            true => Ok(()),
            false => Err(Misfit::Original(time::print_timestamp(micros, self.codec == Codec::TimestampTz))),
        }
    }

    fn list(&mut self, text: &[u8], delimiter: u8) -> Outcome {
        let (Some(body), Some(elements)) = (array::plain_body(text), &mut self.elements) else {
            return self.refuse(text);
        };
        let mut is_exact = true;
        array::for_each(body, delimiter, |element| {
            let Some(element) = element else {
                elements.push_null();
                return Ok(());
            };
            match elements.push_text(element) {
                Err(Misfit::Original(_)) => is_exact = false,
                outcome => outcome?,
            }
            Ok(())
        })?;
        let end = elements.nulls.len();
        self.end_value(end)?;
        if is_exact { Ok(()) } else { Err(original(text)) }
    }
}

/// Bytes that are not UTF-8 are written as a `bytea` would be.
fn original(text: &[u8]) -> Misfit {
    Misfit::Original(str::from_utf8(text).map_or_else(|_| format!("\\x{}", hex::encode(text)), str::to_owned))
}

#[inline]
fn sized<const N: usize>(bytes: &[u8]) -> Result<[u8; N], Misfit> {
    bytes.try_into().map_err(|_| Misfit::Malformed)
}

fn parse<T: FromStr>(text: &[u8]) -> Result<T, Misfit> {
    str::from_utf8(text).ok().and_then(|text| text.parse().ok()).ok_or(Misfit::Malformed)
}
