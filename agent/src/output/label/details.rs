//! The labels of a process that take a look at `/proc`, and are read only for a rule.

use super::relabel;
use crate::config::{Action, Rule};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Detail {
    CommandLine,
    Cwd,
    Uid,
    Username,
}

pub type Details = Vec<(Detail, String)>;

impl Detail {
    pub const ALL: [Self; 4] = [Self::CommandLine, Self::Cwd, Self::Uid, Self::Username];

    pub fn label(self) -> &'static str {
        match self {
            Self::CommandLine => "__meta_process_commandline",
            Self::Cwd => "__meta_process_cwd",
            Self::Uid => "__meta_process_uid",
            Self::Username => "__meta_process_username",
        }
    }

    /// A command line may hold a secret, so a `labelmap` gets a detail only by spelling it out.
    pub fn is_asked_for_by(self, rule: &Rule) -> bool {
        let word = self.label().trim_start_matches("__meta_process_");
        relabel::reads(rule, self.label())
            && (rule.action != Action::LabelMap || rule.regex.source.contains(word))
    }
}
