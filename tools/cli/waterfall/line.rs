//! One line of a timeline.

/// Bounds that no real log reaches, and that keep all sums from overflowing.
pub const MAX_TIME: u64 = 1 << 50;
const MAX_DURATION: u64 = 1 << 36;

/// `TIMELINE,<ms>,<event>,<job>,<detail>`, after any prefix that a logger has added.
pub struct Line<'a> {
    pub at: u64,
    pub event: &'a str,
    pub job: &'a str,
    detail: Vec<(&'a str, &'a str)>,
}

impl<'a> Line<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        let mut fields = text.split_once("TIMELINE,")?.1.trim_end().split(',');
        let at = fields.next()?.parse::<u64>().ok()?.checked_mul(1000).filter(|&at| at < MAX_TIME)?;
        let (event, job) = (fields.next()?, fields.next()?);
        let detail: Vec<_> = fields.map(|field| field.split_once('=').unwrap_or((field, ""))).collect();
        // Without its fourth comma, the line was cut inside the job's id.
        (!detail.is_empty()).then_some(Self { at, event, job, detail })
    }

    pub fn text(&self, key: &str) -> Option<&'a str> {
        self.detail.iter().find(|(name, _)| *name == key).map(|&(_, value)| value)
    }

    pub fn number<T: std::str::FromStr>(&self, key: &str) -> Option<T> {
        self.text(key)?.parse().ok()
    }

    pub fn interval(&self) -> Option<(u64, u64)> {
        let (start, length): (u64, u64) = (self.number("start_us")?, self.number("dur_us")?);
        (start < MAX_TIME && length < MAX_DURATION).then(|| (start, start + length))
    }

    /// The start of what ends with this line, from its length in milliseconds.
    pub fn start_by(&self, key: &str) -> Option<u64> {
        Some(self.at.saturating_sub(u64::from(self.number::<u32>(key)?) * 1000))
    }
}

/// Text from a log, made harmless to terminals and to XML.
pub fn printable(text: &str) -> String {
    let is_unsafe = |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{fffe}' | '\u{ffff}');
    text.chars().take(160).map(|c| if is_unsafe(c) { char::REPLACEMENT_CHARACTER } else { c }).collect()
}
