//! How each type of setting is spelt.

use std::ffi::OsStr;
use std::fmt::Display;
use std::path::PathBuf;
use std::str::FromStr;

use bytesize::ByteSize;
use itertools::Itertools;

use super::{Bandwidth, TimelineSink};

/// Reads and writes one type of value. Reading what was shown gives the same value.
#[expect(clippy::type_complexity, reason = "a name would not make the reader clearer")]
pub(super) struct Spelling<T> {
    /// Completes "give ...".
    pub wanted: String,
    pub read: Box<dyn Fn(&OsStr) -> Option<T>>,
    pub show: Box<dyn Fn(&T) -> String>,
}

impl<T: 'static> Spelling<T> {
    pub fn new(
        wanted: impl Into<String>,
        read: impl Fn(&OsStr) -> Option<T> + 'static,
        show: impl Fn(&T) -> String + 'static,
    ) -> Self {
        Self { wanted: wanted.into(), read: Box::new(read), show: Box::new(show) }
    }

    /// The same values, inside another type.
    fn within<U: 'static>(self, wrap: fn(T) -> U, unwrap: fn(&U) -> Option<&T>) -> Spelling<U> {
        let Self { wanted, read, show } = self;
        Spelling::new(
            wanted,
            move |text| read(text).map(wrap),
            move |value| unwrap(value).map(&show).unwrap_or_default(),
        )
    }
}

impl<T: Clone + PartialEq + 'static> Spelling<T> {
    /// Also takes a word that stands for one value.
    pub fn or(self, name: &'static str, value: T) -> Self {
        let (Self { wanted, read, show }, named) = (self, value.clone());
        Self::new(
            format!("{wanted}, or {name}"),
            move |text| if word(text).is_some_and(|word| word == name) { Some(value.clone()) } else { read(text) },
            move |value| if *value == named { name.to_owned() } else { show(value) },
        )
    }

    /// Also takes a word that stands for `None`.
    pub fn or_none(self, name: &'static str) -> Spelling<Option<T>> {
        self.within(Some, Option::as_ref).or(name, None)
    }
}

pub(super) fn word(text: &OsStr) -> Option<String> {
    Some(text.to_str()?.trim().to_ascii_lowercase())
}

/// One of a few words.
pub(super) fn words<T: Copy + PartialEq>(known: &'static [(&str, T)]) -> Spelling<T> {
    Spelling::new(
        known.iter().map(|(name, _)| name).join(" or "),
        |text| word(text).and_then(|text| known.iter().find(|(name, _)| *name == text)).map(|&(_, value)| value),
        |value| known.iter().find(|(_, known)| known == value).map_or("", |(name, _)| name).to_owned(),
    )
}

/// A whole number between two bounds.
pub(super) fn count<T: FromStr + Display + PartialOrd + 'static>(least: T, most: T) -> Spelling<T> {
    let wanted = format!("a whole number from {least} to {most}");
    Spelling::new(wanted, move |text| word(text)?.parse().ok().filter(|n| least <= *n && *n <= most), T::to_string)
}

/// A size, with its least value. That catches a forgotten unit.
pub(super) fn bytes(least: u64) -> Spelling<u64> {
    let wanted = format!("a size with its unit, such as 48GiB, of at least {}", with_unit(least));
    Spelling::new(wanted, move |text| size(&word(text)?, least), |&bytes| with_unit(bytes))
}

fn size(text: &str, least: u64) -> Option<u64> {
    text.trim().parse().ok().map(|ByteSize(bytes)| bytes).filter(|bytes| (least..1 << 53).contains(bytes))
}

fn with_unit(bytes: u64) -> String {
    let units = [("GiB", 1 << 30), ("GB", 1_000_000_000), ("MiB", 1 << 20), ("MB", 1_000_000), ("KiB", 1 << 10)];
    let (unit, size) = units.into_iter().find(|&(_, size)| bytes.is_multiple_of(size)).unwrap_or(("B", 1));
    format!("{}{unit}", bytes / size)
}

/// Small numbers and ranges of them, in order.
pub(super) fn list() -> Spelling<Vec<u32>> {
    let range = |item: &str| {
        let (first, last) = item.split_once('-').unwrap_or((item, item));
        let (first, last) = (first.trim().parse().ok()?, last.trim().parse().ok()?);
        (first <= last && last < 1024).then_some(first..=last)
    };
    let read = move |text: &OsStr| {
        Some(word(text)?.split(',').map(range).collect::<Option<Vec<_>>>()?.into_iter().flatten().collect())
    };
    Spelling::new("numbers such as 0,2-3", read, |list: &Vec<u32>| list.iter().join(","))
}

pub(super) fn folder() -> Spelling<PathBuf> {
    Spelling::new("a folder", |text| (!text.is_empty()).then(|| PathBuf::from(text)), |path| path.display().to_string())
}

pub(super) fn bandwidth() -> Spelling<Bandwidth> {
    let read = |text: &OsStr| size(word(text)?.trim_end_matches("/s"), 1000);
    let rate = Spelling::new("a rate with its unit, such as 40GB/s", read, |&rate| with_unit(rate) + "/s");
    let fixed = rate.within(Bandwidth::Fixed, |mode| if let Bandwidth::Fixed(rate) = mode { Some(rate) } else { None });
    fixed.or("auto", Bandwidth::Auto).or("off", Bandwidth::Off)
}

pub(super) fn sink() -> Spelling<TimelineSink> {
    let read = |text: &OsStr| (!matches!(word(text).as_deref(), Some("" | "-"))).then(|| PathBuf::from(text));
    let path = Spelling::new("a file", read, |path| path.display().to_string());
    let file =
        path.within(TimelineSink::File, |sink| if let TimelineSink::File(path) = sink { Some(path) } else { None });
    file.or("stderr", TimelineSink::Stderr)
}
