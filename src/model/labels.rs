//! Class names: reading them from a file, and choosing classes by them.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};

use super::{file, limits};

/// An error lists no more names than this.
const MOST_LISTED: usize = 1000;

pub type Names = Arc<[Arc<str>]>;

/// The names in a label file, one a line.
pub fn read(path: &Path) -> Result<Vec<String>> {
    let names = file::read_limited(path, limits::LABEL_FILE_BYTES).and_then(|bytes| parse(&bytes));
    names.with_context(|| format!("cannot use the label-file {}", path.display()))
}

pub fn parse(bytes: &[u8]) -> Result<Vec<String>> {
    let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
    ensure!(!malformed && !text.contains('\0'), "it is not UTF-8 text; save it as UTF-8");
    // An old DOS editor ends a file with Ctrl-Z.
    let text = text.replace("\r\n", "\n");
    let text = text.trim_end_matches(|end: char| end.is_whitespace() || end == '\x1a');
    let names: Vec<String> = text.split(['\n', '\r']).map(|line| line.trim().to_owned()).collect();
    ensure!(!text.is_empty(), "it has no names; write one a line");
    if let Some(blank) = names.iter().position(String::is_empty) {
        bail!("line {} is blank, which would shift the classes after it; remove it or write a name", blank + 1);
    }
    Ok(without_list_marks(&names).unwrap_or(names))
}

/// The names of a numbered or bulleted list, as copied from a dataset's YAML file, a document or a spreadsheet.
fn without_list_marks(lines: &[String]) -> Option<Vec<String>> {
    let counted_from = |first: usize| -> Option<Vec<String>> {
        let name = |(number, line): (usize, &String)| {
            let after_mark = |rest| after_number(rest, first == 0);
            let name = line
                .strip_prefix(&number.to_string())
                .map_or_else(|| after_space(line.strip_prefix('-')?), after_mark)?;
            let unquoted = ['"', '\''].iter().find_map(|&quote| name.strip_prefix(quote)?.strip_suffix(quote));
            Some(unquoted.unwrap_or(name).to_owned())
        };
        (first..).zip(lines).map(name).collect()
    };
    counted_from(0).or_else(|| counted_from(1))
}

/// `1 euro` and `1,5 l` are names, so a bare space marks only a list that counts from 0, and a comma never a decimal.
fn after_number(rest: &str, may_be_bare: bool) -> Option<&str> {
    let after_comma = rest.strip_prefix(',').filter(|name| name.starts_with(|first: char| !first.is_ascii_digit()));
    let marked = rest.strip_prefix([':', '.', ')']).or(may_be_bare.then_some(rest));
    after_comma.map(str::trim_start).or_else(|| after_space(marked?))
}

fn after_space(text: &str) -> Option<&str> {
    text.strip_prefix([' ', '\t']).map(str::trim_start)
}

/// A set of classes, one bit each. The kernels read this layout.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClassSet(Arc<[u32]>);

impl ClassSet {
    pub fn all(classes: usize) -> Self {
        Self(vec![u32::MAX; classes.div_ceil(32)].into())
    }

    /// The classes in a comma-separated list of names and numbers; all of them for an empty list.
    pub fn parse(list: &str, names: &[Arc<str>]) -> Result<Self> {
        let list = list.trim();
        let is_known = |text: &str| !find(text, names).is_empty();
        let bracketed = list.strip_prefix('[').and_then(|list| list.strip_suffix(']')).filter(|_| !is_known(list));
        let list = bracketed.unwrap_or(list);
        let pieces: Vec<&str> = list.split(',').collect();
        let most_pieces = names.iter().map(|name| name.split(',').count()).max().unwrap_or(1);
        let (mut words, mut rest) = (vec![0; names.len().div_ceil(32)], &pieces[..]);
        while let [first, others @ ..] = rest {
            // A name may have commas in it, so the longest run of pieces that makes a name wins.
            let runs = (1..=most_pieces.min(rest.len())).rev();
            match runs.map(|run| (run, find(&rest[..run].join(","), names))).find(|(_, found)| !found.is_empty()) {
                Some((run, found)) => {
                    found.iter().for_each(|class| words[class / 32] |= 1 << (class % 32));
                    rest = &rest[run..];
                }
                None if first.trim().is_empty() => rest = others,
                None => bail!(
                    "classes names {:?}, which this model does not have; separate names or numbers (0 to {}) with \
                     commas. It has: {}{}",
                    first.trim(),
                    names.len() - 1,
                    names[..names.len().min(MOST_LISTED)].join(", "),
                    if names.len() > MOST_LISTED { " and more" } else { "" }
                ),
            }
        }
        Ok(if words.iter().all(|&word| word == 0) { Self::all(names.len()) } else { Self(words.into()) })
    }

    pub fn contains(&self, class: usize) -> bool {
        self.0[class / 32] >> (class % 32) & 1 == 1
    }

    pub fn words(&self) -> &[u32] {
        &self.0
    }
}

/// The classes that one item of a list means: by exact name, then by number, then by name in any case or in quotes.
fn find(item: &str, names: &[Arc<str>]) -> Vec<usize> {
    let item = item.trim();
    let named = |matches: &dyn Fn(&str) -> bool| {
        Some((0..names.len()).filter(|&class| matches(&names[class])).collect::<Vec<_>>()).filter(|all| !all.is_empty())
    };
    let bare = item.trim_matches(['"', '\'', '“', '”', '‘', '’']);
    named(&|name| name == item)
        .or_else(|| bare.parse().ok().filter(|&class| class < names.len()).map(|class| vec![class]))
        .or_else(|| named(&|name| name.eq_ignore_ascii_case(bare)))
        .unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_file_reads_the_same_however_it_was_saved() {
        let utf16: Vec<u8> = "\u{feff}traffic light\r\n人\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
        let saved = [
            "traffic light\n人",
            "\u{feff}traffic light\r\n人\r\n\r\n",
            " traffic light \t\r人\r",
            "traffic light\n人\n\x1a",
            "  0: traffic light\n  1: '人'",
            "0\ttraffic light\n1  人",
            "1: traffic light\n2: 人",
            "1. traffic light\n2. 人",
            "0,\"traffic light\"\n1, 人",
            "- \"traffic light\"\n- 人",
        ];
        for bytes in saved.iter().map(|text| text.as_bytes()).chain([&utf16[..]]) {
            assert_eq!(parse(bytes).unwrap(), ["traffic light", "人"]);
        }
    }

    #[test]
    fn names_that_begin_with_numbers_stay_whole() {
        assert_eq!(parse(b"1 euro\n2 euro").unwrap(), ["1 euro", "2 euro"]);
        assert_eq!(parse(b"0,5 l\n1,5 l").unwrap(), ["0,5 l", "1,5 l"]);
        assert_eq!(parse(b"1.5 V\n2.5 V").unwrap(), ["1.5 V", "2.5 V"]);
        assert_eq!(parse(b"0\n1").unwrap(), ["0", "1"]);
    }

    #[test]
    fn a_label_file_that_could_be_misread_is_refused() {
        for (bytes, cause) in [(&b"a\n\nb"[..], "line 2"), (b"caf\xe9", "UTF-8"), (b" \n", "no names")] {
            assert!(parse(bytes).unwrap_err().to_string().contains(cause));
        }
    }

    #[test]
    fn classes_are_chosen_as_people_type_them() {
        let names = ["person", "traffic light", "cup, mug", "cup", "2"].map(Arc::from);
        let chosen =
            |list| ClassSet::parse(list, &names).map(|set| (0..5).filter(|&c| set.contains(c)).collect::<Vec<_>>());
        for list in ["person,traffic light", " 0 , 1,", "[0, 1]", "['person', \"Traffic Light\"]"] {
            assert_eq!(chosen(list).unwrap(), [0, 1], "{list}");
        }
        assert_eq!(chosen("cup, mug,person").unwrap(), [0, 2]);
        assert_eq!(chosen("cup,2").unwrap(), [3, 4]);
        assert_eq!(chosen(" ").unwrap(), [0, 1, 2, 3, 4]);
        for list in ["persons", "5", "-1", "person;cup"] {
            assert!(chosen(list).unwrap_err().to_string().contains("person, traffic light"), "{list}");
        }
    }
}
