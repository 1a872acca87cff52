//! Reads COCO's compressed run-length text.

/// A mask's pixels, column by column. Panics unless the text is the one that COCO's tools would write for them.
pub fn unpack_mask(mask: &serde_json::Value) -> Vec<bool> {
    let mut runs = Vec::<i64>::new();
    for digits in mask["counts"].as_str().unwrap().as_bytes().split_inclusive(|digit| (digit - b'0') & 32 == 0) {
        let sign = if (digits[digits.len() - 1] - b'0') & 16 == 0 { 0 } else { -1 };
        let number = digits.iter().rev().fold(sign, |number, digit| number << 5 | i64::from((digit - b'0') & 31));
        runs.push(number + if runs.len() > 2 { runs[runs.len() - 2] } else { 0 });
    }
    assert!(runs[1..].iter().all(|&run| run > 0), "a run is empty: {runs:?}");
    assert_eq!(runs.iter().sum::<i64>(), mask["size"][0].as_i64().unwrap() * mask["size"][1].as_i64().unwrap());
    runs.iter().enumerate().flat_map(|(at, &run)| std::iter::repeat_n(at % 2 == 1, run as usize)).collect()
}
