//! Reads metrics in tests as a scraper would: from their text.

use prometheus::Registry;

pub struct Scrape(pub String);

impl Scrape {
    pub fn of(registry: &Registry) -> Self {
        Self(super::render(registry).unwrap())
    }

    /// The sum of a metric's series whose labels contain `labels`.
    pub fn sum(&self, metric: &str, labels: &str) -> f64 {
        let series = self.0.lines().filter_map(|line| line.strip_prefix(metric));
        series
            .filter(|rest| rest.starts_with(['{', ' ']) && rest.contains(labels))
            .map(|rest| rest.rsplit(' ').next().unwrap().parse::<f64>().unwrap())
            .sum()
    }

    /// Exported, queued and dropped, having checked that they add up to taken.
    pub fn balance(&self, destination: &str) -> [u64; 3] {
        let labels = format!("destination=\"{destination}\"");
        let series = ["exported_total", "queued", "dropped_total"]
            .map(|term| self.sum(&format!("cairn_samples_{term}"), &labels));
        let taken = self.sum("cairn_samples_taken_total", "");
        assert_eq!(taken, series.iter().sum::<f64>(), "{}", self.0);
        assert!(series.iter().all(|&term| term >= 0.0), "{}", self.0);
        series.map(|term| term as u64)
    }
}
