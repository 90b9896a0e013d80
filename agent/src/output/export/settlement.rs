//! What becomes of each of a request's payloads, given the answer to the whole.

use super::outcome::{Extent, Sent};
use super::payload::{self, Payload, Request};

pub struct Settlement<P> {
    pub accepted_payloads: usize,
    pub exported_samples: u64,
    pub rejected_samples: u64,
    pub retries: Vec<Request<P>>,
}

impl<P: Payload> Settlement<P> {
    pub fn of(request: Request<P>, sent: &Sent) -> Self {
        let has_failed = |position: &usize| match sent.as_ref().map_err(|it| &it.extent) {
            Ok(()) => false,
            Err(Extent::Named(positions)) => positions.contains(position),
            Err(_) => true,
        };
        let (mut accepted, mut failed) = (Vec::new(), Vec::new());
        for (position, payload) in request.into_iter().enumerate() {
            if has_failed(&position) { &mut failed } else { &mut accepted }.push(payload);
        }
        let mut settlement = Self {
            accepted_payloads: accepted.len(),
            exported_samples: payload::samples(&accepted),
            rejected_samples: 0,
            retries: Vec::new(),
        };
        let Err(failure) = sent else { return settlement };
        let in_parts = |length: usize| failed.chunks(length).map(Vec::from).collect();
        match failure.extent {
            Extent::Samples(rejected) => {
                settlement.rejected_samples = rejected.min(payload::samples(&failed));
                settlement.exported_samples =
                    payload::samples(&failed) - settlement.rejected_samples;
            }
            Extent::Unknown if failed.len() > 1 => {
                settlement.retries = in_parts(failed.len().div_ceil(2));
            }
            _ if failure.outcome.is_temporary() => settlement.retries = vec![failed],
            // The status is that of the first to fail. The others may only have been throttled.
            Extent::Named(_) if failed.len() > 1 => settlement.retries = in_parts(1),
            _ => settlement.rejected_samples = payload::samples(&failed),
        }
        settlement
    }
}
