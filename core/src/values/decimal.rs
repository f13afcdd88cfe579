//! Decimal numbers as text that sorts by value.
//!
//! The text starts with how many digits come before the point: 19.9 is `02:19.9`. For a negative
//! number, each digit `d` of that text becomes `9 - d`, and the whole stands between `-` and `~`:
//! -19.9 is `-97:80.0~`. Equal numbers have the same text.

/// The stored text of a plain number such as `-019.90`. `None` if `plain` is not such a number, or
/// has more than 99 digits before the point.
pub fn to_sortable(plain: &str) -> Option<String> {
    let magnitude = plain.strip_prefix('-').unwrap_or(plain);
    let (whole, fraction) = magnitude.split_once('.').unwrap_or((magnitude, ""));
    let is_all_digits = whole.bytes().chain(fraction.bytes()).all(|byte| byte.is_ascii_digit());
    if whole.is_empty() || !is_all_digits {
        return None;
    }
    let whole = whole.trim_start_matches('0');
    let fraction = fraction.trim_end_matches('0');
    if whole.len() > 99 {
        return None;
    }
    let point = if fraction.is_empty() { "" } else { "." };
    let text = format!("{:02}:{whole}{point}{fraction}", whole.len());
    let is_zero = whole.is_empty() && fraction.is_empty();
    let is_negative = plain.starts_with('-') && !is_zero;
    Some(if is_negative { format!("-{}~", complement(&text)) } else { text })
}

/// The plain number of a stored text. `None` if [`to_sortable`] would not write this text.
pub(crate) fn from_sortable(stored: &str) -> Option<String> {
    let (sign, text) = match stored.strip_prefix('-') {
        Some(negative) => ("-", complement(negative.strip_suffix('~')?)),
        None => ("", stored.to_owned()),
    };
    let (_, digits) = text.split_once(':')?;
    let plain = format!("{sign}0{digits}");
    (to_sortable(&plain)? == stored).then_some(plain)
}

fn complement(text: &str) -> String {
    let flip = |digit: u32| char::from_digit(9 - digit, 10);
    text.chars().map(|letter| letter.to_digit(10).and_then(flip).unwrap_or(letter)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn texts_sort_as_their_numbers_do_and_read_back() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut numbers = vec![0.0, 0.5, -0.5, 1.0, -1.0, 10.0, -10.0];
        for _ in 0..2_000 {
            numbers.push(f64::from(random.i32(-1_200..1_200)) / 10f64.powi(random.i32(-3..6)));
        }
        numbers.sort_by(f64::total_cmp);
        numbers.dedup();
        let texts: Vec<_> =
            numbers.iter().map(|number| to_sortable(&number.to_string()).unwrap()).collect();
        assert!(texts.is_sorted_by(|a, b| a < b));
        let read: Vec<f64> =
            texts.iter().map(|text| from_sortable(text).unwrap().parse().unwrap()).collect();
        assert_eq!(read, numbers);
    }

    #[test]
    fn a_number_has_one_text() {
        assert_eq!(to_sortable("-019.90").unwrap(), "-97:80.0~");
        assert_eq!(to_sortable("-0.00").unwrap(), "00:");
        for other in ["", "19.9", "02:19.90", "01:19", "-99:~", "02:1e"] {
            assert_eq!(from_sortable(other), None, "{other}");
        }
    }
}
