//! A moment of a recording, as users write it: `EVENT.STEPS`, after `PROGRAM:` for any but the main one.

use machine::debugging::Moment;

use crate::recording::{Recording, StreamId};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position {
    pub(crate) stream: Option<StreamId>,
    pub(crate) moment: Moment,
}

impl Position {
    pub(crate) fn new(recording: &Recording, stream: StreamId, moment: Moment) -> Position {
        Position { stream: Some(stream).filter(|&stream| stream != recording.main_stream()), moment }
    }
}

impl std::fmt::Display for Position {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let prefix = self.stream.map(|stream| format!("{stream}:")).unwrap_or_default();
        out.pad(&format!("{prefix}{}.{}", self.moment.event, self.moment.steps))
    }
}

impl std::str::FromStr for Position {
    type Err = String;

    fn from_str(text: &str) -> Result<Position, String> {
        let number = |part: &str| {
            part.trim().parse::<i64>().ok().and_then(|number| u64::try_from(number).ok()).ok_or_else(|| {
                format!("`{text}` is no moment; they look like 1234.5, or 2:1234.5 for a child process")
            })
        };
        let (stream, rest) = text.split_once(':').map_or((None, text), |(stream, rest)| (Some(stream), rest));
        let (event, steps) = rest.split_once('.').unwrap_or((rest, "0"));
        let moment = Moment { event: number(event)?, steps: number(steps)? };
        Ok(Position { stream: stream.map(number).transpose()?, moment })
    }
}

/// Where a debugger starts: at a moment, or with `error:N` at a failure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Destination {
    Moment(Position),
    Error(std::num::NonZeroU64),
}

impl Destination {
    pub fn error_number(text: &str) -> Result<std::num::NonZeroU64, String> {
        text.parse().map_err(|_| format!("`{text}` is no error's number; they count from 1"))
    }
}

impl std::str::FromStr for Destination {
    type Err = String;

    fn from_str(text: &str) -> Result<Destination, String> {
        let Some(number) = text.strip_prefix("error:") else { return text.parse().map(Destination::Moment) };
        Destination::error_number(number).map(Destination::Error)
    }
}
