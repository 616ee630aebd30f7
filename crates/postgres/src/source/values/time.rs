//! Dates and times between their ISO text in UTC and the numbers that PostgreSQL stores.

use chrono::{Datelike, NaiveDate};

/// From 1970, where Arrow counts from, to 2000, where PostgreSQL does.
pub const EPOCH_DAYS: i32 = 10_957;
pub const DAY: i64 = 86_400_000_000;
pub const EPOCH_MICROS: i64 = EPOCH_DAYS as i64 * DAY;

/// The calendar repeats every 400 years, which brings any of PostgreSQL's dates into chrono's range.
const CYCLE_DAYS: i64 = 146_097;
const YEAR_2000: i32 = 730_120;

pub fn parse_date(text: &[u8]) -> Option<i32> {
    match text {
        b"infinity" => Some(i32::MAX),
        b"-infinity" => Some(i32::MIN),
        _ => days(text.strip_suffix(b" BC").unwrap_or(text), text.ends_with(b" BC"))?.try_into().ok(),
    }
}

pub fn parse_time(text: &[u8]) -> Option<i64> {
    let (clock, fraction) = text.split_at_checked(8)?;
    let seconds = (number(&clock[..2])? * 60 + number(&clock[3..5])?) * 60 + number(&clock[6..])?;
    let fraction = fraction.strip_prefix(b".").unwrap_or(fraction);
    Some(seconds * 1_000_000 + number(fraction)? * 10_i64.pow(6_u32.checked_sub(fraction.len() as u32)?))
}

pub fn parse_timestamp(text: &[u8]) -> Option<i64> {
    match text {
        b"infinity" => Some(i64::MAX),
        b"-infinity" => Some(i64::MIN),
        _ => {
            let plain = text.strip_suffix(b" BC").unwrap_or(text);
            let plain = plain.strip_suffix(b"+00").unwrap_or(plain);
            let space = plain.iter().position(|byte| *byte == b' ')?;
            let day = days(&plain[..space], text.ends_with(b" BC"))?;
            day.checked_mul(DAY)?.checked_add(parse_time(&plain[space + 1..])?)
        }
    }
}

pub fn print_date(days: i32) -> String {
    match days {
        i32::MAX => "infinity".into(),
        i32::MIN => "-infinity".into(),
        _ => print(days.into(), ""),
    }
}

pub fn print_timestamp(micros: i64, zoned: bool) -> String {
    match micros {
        i64::MAX => "infinity".into(),
        i64::MIN => "-infinity".into(),
        _ => {
            let (seconds, fraction) = (micros.rem_euclid(DAY) / 1_000_000, micros.rem_euclid(1_000_000));
            let fraction = format!(".{fraction:06}");
            let fraction = fraction.trim_end_matches('0').trim_end_matches('.');
            let (hour, minute, second) = (seconds / 3_600, seconds / 60 % 60, seconds % 60);
            let zone = if zoned { "+00" } else { "" };
            print(micros.div_euclid(DAY), &format!(" {hour:02}:{minute:02}:{second:02}{fraction}{zone}"))
        }
    }
}

fn print(days: i64, time: &str) -> String {
    let date = NaiveDate::from_num_days_from_ce_opt(YEAR_2000 + days.rem_euclid(CYCLE_DAYS) as i32);
    let date = date.unwrap_or_default();
    let year = i64::from(date.year()) + days.div_euclid(CYCLE_DAYS) * 400;
    let (year, era) = if year > 0 { (year, "") } else { (1 - year, " BC") };
    format!("{year:04}-{:02}-{:02}{time}{era}", date.month(), date.day())
}

fn days(date: &[u8], before_christ: bool) -> Option<i64> {
    let (year, rest) = date.split_at_checked(date.len().checked_sub(6)?)?;
    let since_2000 = if before_christ { 1 - number(year)? } else { number(year)? } - 2000;
    let (month, day) = (number(&rest[1..3])? as u32, number(&rest[4..])? as u32);
    let date = NaiveDate::from_ymd_opt(2000 + since_2000.rem_euclid(400) as i32, month, day)?;
    Some(i64::from(date.num_days_from_ce() - YEAR_2000) + since_2000.div_euclid(400) * CYCLE_DAYS)
}

fn number(digits: &[u8]) -> Option<i64> {
    let add = |number: i64, digit: &u8| digit.is_ascii_digit().then(|| number * 10 + i64::from(digit - b'0'));
    digits.iter().try_fold(0, add)
}
