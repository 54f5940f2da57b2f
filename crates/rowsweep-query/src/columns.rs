//! The one type that a column has in queries, whatever types its pieces have.

use datafusion::arrow::datatypes::{DECIMAL128_MAX_PRECISION, DECIMAL256_MAX_PRECISION, DataType};
use rowsweep_core::{Category, Column, Kind, Result};
use rowsweep_store::{Store, Stored};

/// How many digits numbers have, before the point and after it.
#[derive(Clone, Copy, Default)]
struct Digits(usize, usize);

impl Digits {
    const OF_INTEGERS: Self = Self(19, 0);

    fn of_text(text: &str) -> Option<Self> {
        let digits = text.strip_prefix('-').unwrap_or(text);
        let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
        let is_plain = !whole.is_empty() && whole.bytes().chain(fraction.bytes()).all(|byte| byte.is_ascii_digit());
        is_plain.then_some(Self(whole.len(), fraction.len()))
    }

    fn wider(self, other: Self) -> Self {
        Self(self.0.max(other.0), self.1.max(other.1))
    }

    fn data_type(self) -> Option<DataType> {
        let (precision, scale) = (u8::try_from((self.0 + self.1).max(1)).ok()?, i8::try_from(self.1).ok()?);
        match precision {
            ..=DECIMAL128_MAX_PRECISION => Some(DataType::Decimal128(precision, scale)),
            _ => (precision <= DECIMAL256_MAX_PRECISION).then_some(DataType::Decimal256(precision, scale)),
        }
    }
}

/// The narrowest type that holds every value of a column of these pieces. Text holds anything.
pub(crate) fn common_type(store: &Store, pieces: &[Stored], column: &Column, types_bind: bool) -> Result<DataType> {
    let versions = pieces.iter().filter_map(|stored| {
        let at = stored.shape.columns.iter().position(|own| own.name == column.name)?;
        Some((*stored, at, &stored.shape.columns[at]))
    });
    let versions: Vec<(Stored, usize, &Column)> = versions.collect();
    // A wide or unbounded numeric is archived as text, and has to sort and add up as a number.
    let is_number_as_text = |own: &Column| types_bind && own.kind == Kind::Text && own.category == Category::Number;
    let all = |test: &dyn Fn(&Column) -> bool| versions.iter().all(|(.., own)| test(own));
    let is_exact = |own: &Column| matches!(own.kind, Kind::Int | Kind::Decimal(..)) || is_number_as_text(own);
    let kind = versions.first().map_or(column.kind, |(.., own)| own.kind);
    let typed = match () {
        () if all(&|own| own.kind == kind && !is_number_as_text(own)) => Some(kind.data_type()),
        () if all(&is_exact) => digits(store, &versions)?.and_then(Digits::data_type),
        () if all(&|own| matches!(own.kind, Kind::Int | Kind::Decimal(..) | Kind::Float | Kind::Double)) => {
            Some(DataType::Float64)
        }
        () if all(&|own| matches!(own.kind, Kind::Date | Kind::Timestamp)) => Some(Kind::Timestamp.data_type()),
        () if all(&|own| own.kind.is_time()) => Some(Kind::TimestampTz.data_type()),
        () if !all(&|own| own.kind != Kind::Binary) && all(&|own| matches!(own.kind, Kind::Text | Kind::Binary)) => {
            Some(DataType::Binary)
        }
        () => None,
    };
    Ok(typed.filter(|typed| *typed != DataType::Utf8).unwrap_or(DataType::Utf8View))
}

/// `None` if some value, such as NaN, is no decimal.
fn digits(store: &Store, versions: &[(Stored, usize, &Column)]) -> Result<Option<Digits>> {
    let mut most = Digits::default();
    for &(stored, at, own) in versions {
        match own.kind {
            Kind::Int => most = most.wider(Digits::OF_INTEGERS),
            Kind::Decimal(precision, scale) => {
                let scale = scale.unsigned_abs();
                most = most.wider(Digits(precision.saturating_sub(scale).into(), scale.into()));
            }
            _ => {
                let rows = store.read_columns(stored, &[at])?;
                for value in (0..rows.len()).map(|row| rows.value(row, 0)).filter(|value| !value.is_null()) {
                    let Some(digits) = Digits::of_text(&value.to_string()) else { return Ok(None) };
                    most = most.wider(digits);
                }
            }
        }
    }
    Ok(Some(most))
}
