use std::time::Duration;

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
        Failure { outcome: self, detail: detail.into(), retry_after: None }
    }
}

#[derive(Debug)]
pub struct Failure {
    pub outcome: Outcome,
    /// For the log, and so free of secrets.
    pub detail: String,
    pub retry_after: Option<Duration>,
}
