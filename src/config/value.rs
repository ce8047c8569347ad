//! How each type of setting is spelt.

use std::ffi::OsStr;
use std::fmt::Display;
use std::path::PathBuf;
use std::str::FromStr;

use bytesize::ByteSize;

use super::{Bandwidth, TimelineSink};

/// Reads and writes one type of value. Reading what was shown gives the same value.
pub(super) trait Spelling {
    type Value;
    fn read(&self, text: &OsStr) -> Option<Self::Value>;
    fn show(&self, value: &Self::Value) -> String;
    /// Completes "give ...".
    fn wanted(&self) -> String;
}

pub(super) fn word(text: &OsStr) -> Option<String> {
    Some(text.to_str()?.trim().to_ascii_lowercase())
}

/// `auto`, or what another spelling takes.
pub(super) struct Auto<S>(pub S);

impl<S: Spelling> Spelling for Auto<S> {
    type Value = Option<S::Value>;
    fn read(&self, text: &OsStr) -> Option<Self::Value> {
        if word(text)? == "auto" { Some(None) } else { self.0.read(text).map(Some) }
    }
    fn show(&self, value: &Self::Value) -> String {
        value.as_ref().map_or_else(|| "auto".to_owned(), |value| self.0.show(value))
    }
    fn wanted(&self) -> String {
        format!("{}, or auto", self.0.wanted())
    }
}

/// A size, or `all` for no limit.
pub(super) struct All(pub Bytes);

impl Spelling for All {
    type Value = u64;
    fn read(&self, text: &OsStr) -> Option<u64> {
        if word(text)? == "all" { Some(u64::MAX) } else { self.0.read(text) }
    }
    fn show(&self, &bytes: &u64) -> String {
        if bytes == u64::MAX { "all".to_owned() } else { self.0.show(&bytes) }
    }
    fn wanted(&self) -> String {
        format!("{}, or all", self.0.wanted())
    }
}

/// One of a few words.
pub(super) struct Words<T: 'static>(pub &'static [(&'static str, T)]);

impl<T: Copy + PartialEq> Spelling for Words<T> {
    type Value = T;
    fn read(&self, text: &OsStr) -> Option<T> {
        let text = word(text)?;
        self.0.iter().find(|(word, _)| *word == text).map(|&(_, value)| value)
    }
    fn show(&self, value: &T) -> String {
        self.0.iter().find(|(_, known)| known == value).map_or("", |(word, _)| word).to_owned()
    }
    fn wanted(&self) -> String {
        self.0.iter().map(|&(word, _)| word).collect::<Vec<_>>().join(" or ")
    }
}

/// A whole number between two bounds.
pub(super) struct Count<T>(pub T, pub T);

impl<T: FromStr + Display + PartialOrd> Spelling for Count<T> {
    type Value = T;
    fn read(&self, text: &OsStr) -> Option<T> {
        word(text)?.parse().ok().filter(|count| self.0 <= *count && *count <= self.1)
    }
    fn show(&self, value: &T) -> String {
        value.to_string()
    }
    fn wanted(&self) -> String {
        format!("a whole number from {} to {}", self.0, self.1)
    }
}

/// A size, with its least value. That catches a forgotten unit.
pub(super) struct Bytes(pub u64);

impl Spelling for Bytes {
    type Value = u64;
    fn read(&self, text: &OsStr) -> Option<u64> {
        let bytes = word(text)?.parse::<ByteSize>().ok()?.as_u64();
        (self.0..1 << 53).contains(&bytes).then_some(bytes)
    }
    fn show(&self, &bytes: &u64) -> String {
        let units = [("GiB", 1 << 30), ("GB", 1_000_000_000), ("MiB", 1 << 20), ("MB", 1_000_000), ("KiB", 1 << 10)];
        let (unit, size) = units.into_iter().find(|&(_, size)| bytes.is_multiple_of(size)).unwrap_or(("B", 1));
        format!("{}{unit}", bytes / size)
    }
    fn wanted(&self) -> String {
        format!("a size with its unit, such as 48GiB, of at least {}", self.show(&self.0))
    }
}

/// Small numbers and ranges of them, in order.
pub(super) struct List;

impl Spelling for List {
    type Value = Vec<u32>;
    fn read(&self, text: &OsStr) -> Option<Vec<u32>> {
        let mut list = Vec::new();
        for item in word(text)?.split(',') {
            let (first, last) = item.split_once('-').unwrap_or((item, item));
            let first = Count(0, 1023).read(first.as_ref())?;
            list.extend(first..=Count(first, 1023).read(last.as_ref())?);
        }
        Some(list)
    }
    fn show(&self, list: &Vec<u32>) -> String {
        list.iter().map(u32::to_string).collect::<Vec<_>>().join(",")
    }
    fn wanted(&self) -> String {
        "numbers such as 0,2-3".to_owned()
    }
}

/// A folder's path.
pub(super) struct Folder;

impl Spelling for Folder {
    type Value = PathBuf;
    fn read(&self, text: &OsStr) -> Option<PathBuf> {
        (!text.is_empty()).then(|| text.into())
    }
    fn show(&self, path: &PathBuf) -> String {
        path.display().to_string()
    }
    fn wanted(&self) -> String {
        "a folder".to_owned()
    }
}

/// A [`Bandwidth`].
pub(super) struct Rate;

impl Spelling for Rate {
    type Value = Bandwidth;
    fn read(&self, text: &OsStr) -> Option<Bandwidth> {
        match &*word(text)? {
            "auto" => Some(Bandwidth::Auto),
            "off" => Some(Bandwidth::Off),
            rate => Bytes(1000).read(rate.trim_end_matches("/s").as_ref()).map(Bandwidth::Fixed),
        }
    }
    fn show(&self, value: &Bandwidth) -> String {
        match value {
            Bandwidth::Auto => "auto".to_owned(),
            Bandwidth::Off => "off".to_owned(),
            Bandwidth::Fixed(rate) => format!("{}/s", Bytes(0).show(rate)),
        }
    }
    fn wanted(&self) -> String {
        "auto, off, or a rate with its unit, such as 40GB/s".to_owned()
    }
}

/// A [`TimelineSink`], or none.
pub(super) struct Sink;

impl Spelling for Sink {
    type Value = Option<TimelineSink>;
    fn read(&self, text: &OsStr) -> Option<Self::Value> {
        match word(text).as_deref() {
            Some("" | "-") => None,
            Some("off") => Some(None),
            Some("stderr") => Some(Some(TimelineSink::Stderr)),
            _ => Some(Some(TimelineSink::File(text.into()))),
        }
    }
    fn show(&self, value: &Self::Value) -> String {
        match value {
            None => "off".to_owned(),
            Some(TimelineSink::Stderr) => "stderr".to_owned(),
            Some(TimelineSink::File(path)) => path.display().to_string(),
        }
    }
    fn wanted(&self) -> String {
        "stderr, a file, or off".to_owned()
    }
}
