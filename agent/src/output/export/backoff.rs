use std::time::Duration;

use crate::config::RetryPolicy;

/// A mistaken `Retry-After` silences a node for no longer than this.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(600);

/// Waits that double with each failure, and are jittered so that nodes do not return together.
pub struct Backoff {
    retry_policy: RetryPolicy,
    failures: u32,
    random: fastrand::Rng,
}

impl Backoff {
    pub fn new(retry_policy: RetryPolicy, random: fastrand::Rng) -> Self {
        Self { retry_policy, failures: 0, random }
    }

    pub fn reset(&mut self) {
        self.failures = 0;
    }

    /// From half the current ceiling to all of it.
    pub fn next(&mut self) -> Duration {
        let factor = 2u32.saturating_pow(self.failures);
        self.failures = self.failures.saturating_add(1);
        let doubled = self.retry_policy.min_backoff.saturating_mul(factor);
        let ceiling = doubled.min(self.retry_policy.max_backoff);
        ceiling.mul_f64(0.5 + self.random.f64() / 2.0)
    }

    /// What the server asked for, and up to a tenth more.
    pub fn requested(&mut self, retry_after: Duration) -> Duration {
        let wait = retry_after.min(MAX_RETRY_AFTER);
        wait.mul_f64(1.0 + self.random.f64() / 10.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waits_double_up_to_the_limit_and_differ_between_nodes() {
        let seeded = |seed| Backoff::new(RetryPolicy::default(), fastrand::Rng::with_seed(seed));
        let mut backoff = seeded(1);
        let ceilings = [0.5, 1.0, 2.0, 4.0, 8.0, 16.0].into_iter();
        for ceiling in ceilings.chain([30.0; 100]) {
            assert!((ceiling / 2.0..=ceiling).contains(&backoff.next().as_secs_f64()));
        }
        backoff.reset();
        assert!(backoff.next() <= Duration::from_millis(500));
        assert!(backoff.requested(Duration::MAX) <= Duration::from_secs(660));
        assert_ne!(seeded(1).next(), seeded(2).next());
    }
}
