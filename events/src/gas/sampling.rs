//! How many samples each dataset gives.

pub use super::rules::Caps;

/// The most samples to take from each regular (public or holdout) and each GAS-Station dataset.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Plan {
    pub regular: usize,
    pub station: usize,
}

impl Caps {
    pub fn plan(&self, target: usize, regular_datasets: usize, station_datasets: usize) -> Plan {
        let even = target / (regular_datasets + station_datasets).max(1);
        if station_datasets == 0 {
            return Plan { regular: even.min(self.regular_max), station: 0 };
        }
        let (even, factor) = (even.max(1), self.station_factor);
        let unit = target as f64 / (regular_datasets as f64 + factor as f64 * station_datasets as f64);
        Plan {
            regular: (unit as usize).max(self.regular_min.min(even)).min(self.regular_max),
            station: ((factor as f64 * unit) as usize)
                .max(self.station_min.min(factor.saturating_mul(even)))
                .min(self.station_max),
        }
    }
}
