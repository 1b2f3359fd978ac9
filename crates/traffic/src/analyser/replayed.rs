//! Counts the frames of a capture that comes back from a datapath.

use super::Analyser;
use crate::PollWindow;

impl Analyser {
    #[inline(never)]
    pub(super) fn observe_replayed(&mut self, frame: &[u8], in_full: bool, window: PollWindow) {
        let (Some(signed), expected) = (&self.signed, self.current.sequence.next_expected()) else {
            return;
        };
        if let Some(parsed) = signed.read(frame, expected, in_full) {
            self.judge(Some(parsed), None, window);
            // The fast path knows only the signature of frames that hopbench has made.
            self.is_in_step = false;
            if self.current.sequence.next_expected() > expected {
                self.unsigned_since = 0;
            }
        } else if signed.has_unsigned(frame) {
            self.arrivals.received += 1;
            self.unsigned_since += 1;
            self.bytes += frame.len() as u64;
        } else {
            self.arrivals.foreign += 1;
            self.keep_foreign(frame);
        }
    }
}
