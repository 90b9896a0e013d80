use std::fmt::Display;
use std::time::Duration;

use cairn_profile::text::printable;

pub const CHECK_CREDENTIALS: &str = "check the credentials and the tenant";

pub type Sent = Result<(), Failure>;

/// How an attempt to deliver a request ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Outcome {
    Accepted,
    Rejected,
    Unauthorized,
    Throttled,
    ServerError,
    Timeout,
    ConnectionError,
    /// A secret could not be read, or a profile could not be written.
    FileError,
}

impl Outcome {
    pub const ALL: [Self; 8] = [
        Self::Accepted,
        Self::Rejected,
        Self::Unauthorized,
        Self::Throttled,
        Self::ServerError,
        Self::Timeout,
        Self::ConnectionError,
        Self::FileError,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Accepted => "accepted",
            Self::Rejected => "rejected",
            Self::Unauthorized => "unauthorized",
            Self::Throttled => "throttled",
            Self::ServerError => "server_error",
            Self::Timeout => "timeout",
            Self::ConnectionError => "connection_error",
            Self::FileError => "file_error",
        }
    }

    /// Whether the same bytes may fare better later.
    pub fn is_temporary(self) -> bool {
        !matches!(self, Self::Accepted | Self::Rejected | Self::Unauthorized)
    }

    pub fn because(self, detail: impl Into<String>) -> Failure {
        Failure { outcome: self, detail: detail.into(), retry_after: None, extent: Extent::All }
    }

    /// `explanation` may be empty.
    pub fn answered(self, status: impl Display, explanation: &str) -> Failure {
        self.because(match explanation {
            "" => format!("the server answered {status}"),
            _ => format!("the server answered {status} ({explanation})"),
        })
    }
}

#[derive(Debug)]
pub struct Failure {
    pub outcome: Outcome,
    /// For the log, and so free of secrets.
    pub detail: String,
    pub retry_after: Option<Duration>,
    pub extent: Extent,
}

impl Failure {
    pub fn of_files(error: anyhow::Error) -> Self {
        Outcome::FileError.because(format!("{error:#}"))
    }

    pub fn of_connection(error: anyhow::Error) -> Self {
        Outcome::ConnectionError.because(printable(&error.root_cause().to_string()))
    }
}

/// How much of a request has failed.
#[derive(Clone, Debug)]
pub enum Extent {
    All,
    /// The payloads at these positions. The others have been accepted.
    Named(Vec<usize>),
    /// One payload may be to blame for the failure of all.
    Unknown,
    /// So many samples, for good. The others have been accepted.
    Samples(u64),
}
