//! The flags of every command that profiles, and how they override the environment and the file.

use std::path::PathBuf;

use clap::Args;
use clap::builder::BoolishValueParser;

use crate::config::{self, Config, Frequency, Log, LogFormat, LogLevel, MemoryBudget, Percent};
use crate::profiler::HookChoice;

#[derive(Clone, Debug, Args)]
#[command(next_display_order = 100)]
pub struct Common {
    /// The YAML configuration file
    #[arg(long, value_name = "FILE", env = "CAIRN_CONFIG")]
    pub config: Option<PathBuf>,
    /// Samples a second on each CPU [default: 19 in run, 99 otherwise]
    #[arg(short = 'F', long, value_name = "HZ", env = "CAIRN_FREQUENCY")]
    frequency: Option<Frequency>,
    /// The most memory to use, in the kernel and outside it [default: in run, 256MiB and 1MiB for
    /// each CPU; otherwise 2GiB]
    #[arg(long, value_name = "SIZE", env = "CAIRN_MEMORY_BUDGET")]
    memory_budget: Option<MemoryBudget>,
    /// Take heap's and other probes out of a process once they cost it this share of its CPU time
    /// [default: 25%, and no limit for a command that Cairn starts]
    #[arg(long, value_name = "PERCENT", env = "CAIRN_MAX_OVERHEAD")]
    max_overhead: Option<Percent>,
    /// Where to watch the calls that change code [default: auto]
    #[arg(long, env = "CAIRN_HOOKS", ignore_case = true)]
    hooks: Option<HookChoice>,
    /// The least severe messages to log [default: info]
    #[arg(long, value_name = "LEVEL", env = "CAIRN_LOG_LEVEL", ignore_case = true)]
    log_level: Option<LogLevel>,
    /// The form of log lines [default: text]
    #[arg(long, value_name = "FORMAT", env = "CAIRN_LOG_FORMAT", ignore_case = true)]
    log_format: Option<LogFormat>,
    /// Run even on a kernel that can freeze when BPF reads user memory
    #[arg(long, value_name = "BOOL", env = "CAIRN_ALLOW_UNSAFE_KERNEL")]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    #[arg(value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    allow_unsafe_kernel: Option<bool>,
}

impl Common {
    /// The file's settings, overridden by these flags.
    pub fn resolve(&self) -> anyhow::Result<Config> {
        Ok(self.apply(self.file()?))
    }

    /// The log settings with which to report that the file is invalid.
    pub fn log(&self) -> Log {
        let log = self.config.as_deref().and_then(config::log_section).unwrap_or_default();
        self.apply(Config { log, ..Config::default() }).log
    }

    pub fn file(&self) -> anyhow::Result<Config> {
        let file = self.config.as_deref().map(config::load).transpose()?;
        Ok(file.unwrap_or_default())
    }

    pub fn apply(&self, mut config: Config) -> Config {
        config.frequency = self.frequency.or(config.frequency);
        config.memory_budget = self.memory_budget.or(config.memory_budget);
        config.max_overhead = self.max_overhead.or(config.max_overhead);
        config.hooks = self.hooks.unwrap_or(config.hooks);
        config.log.level = self.log_level.unwrap_or(config.log.level);
        config.log.format = self.log_format.unwrap_or(config.log.format);
        if let Some(allow) = self.allow_unsafe_kernel {
            config.allow_unsafe_kernel = allow;
        }
        config
    }
}
