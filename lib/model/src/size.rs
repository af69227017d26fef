//! Byte counts as people type them. `K`, `M`, `G` and `T` are powers of 1024, with or without `B` or `iB`.

/// Parses `1048576`, `32M`, `32 MB`, `1.3t` and the like.
pub fn parse(text: &str) -> Result<u64, String> {
    let (number, unit) = split(text)?;
    let bytes = number * unit as f64;
    if bytes >= 2f64.powi(62) || (unit == 1 && bytes.fract() != 0.0) {
        return Err(EXPECTED.into());
    }
    Ok(bytes.round() as u64)
}

/// The number as it was typed, and the bytes in its unit.
pub fn split(text: &str) -> Result<(f64, u64), String> {
    let text = text.trim().to_ascii_lowercase();
    let (number, unit) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    let power = match unit.trim() {
        "" | "b" => 0,
        "k" | "kb" | "kib" => 1,
        "m" | "mb" | "mib" => 2,
        "g" | "gb" | "gib" => 3,
        "t" | "tb" | "tib" => 4,
        _ => return Err(EXPECTED.into()),
    };
    Ok((number.parse().map_err(|_| EXPECTED)?, 1024u64.pow(power)))
}

const EXPECTED: &str = "write a size such as 4096, 32M or 1.5T";

pub fn format(bytes: u64) -> String {
    humansize::format_size(bytes, humansize::BINARY)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn units_are_binary_in_any_spelling() {
        for text in ["32M", "32m", "32 MB", "32MiB", " 33554432 ", "0.03125g"] {
            assert_eq!(parse(text), Ok(32 << 20), "{text}");
        }
    }

    #[test]
    fn rubbish_is_refused() {
        for text in ["", "M", "-1", "1.5", "1,3T", "1e9", "NaN", "32 bananas", "99999999999T"] {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}
