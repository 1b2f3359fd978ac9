//! Runs an XDP program on one frame with `BPF_PROG_TEST_RUN`. Nothing is sent, whatever the program returns.

use aya::programs::{ProgramError, TestRun, TestRunOptions, Xdp, loaded_programs};
use aya::{Ebpf, include_bytes_aligned};
use aya_obj::programs::XdpAttachType;

use crate::OpenError;
use crate::interface::interface_index;
use crate::xdp::load;

/// XDP's verdicts, by their numbers.
pub const VERDICTS: [&str; 5] = ["aborted", "drop", "pass", "tx", "redirect"];

pub struct TestRuns {
    program: Xdp,
    /// The index of the interface that the frames seem to come in on.
    ingress: u32,
}

impl TestRuns {
    /// Of the program that is loaded with that id.
    pub fn of(id: u32, ingress: &str) -> Result<TestRuns, OpenError> {
        TestRuns::with_ingress(id, interface_index(ingress)?)
    }

    fn with_ingress(id: u32, ingress: u32) -> Result<TestRuns, OpenError> {
        let info =
            loaded_programs().flatten().find(|info| info.id() == id).ok_or(ProgramError::NotLoaded);
        let program =
            info.and_then(|info| Xdp::from_program_info(info, "".into(), XdpAttachType::Interface));
        Ok(TestRuns { program: program.map_err(OpenError::bpf("open the XDP program"))?, ingress })
    }

    /// Of a program that does nothing. Its time is that of the kernel's own timing.
    pub fn of_nothing() -> Result<TestRuns, OpenError> {
        let mut object = Ebpf::load(include_bytes_aligned!(concat!(env!("OUT_DIR"), "/empty.o")))
            .map_err(OpenError::bpf("load the empty XDP program"))?;
        let info = load(&mut object, "hopbench_empty", false)?.info();
        TestRuns::with_ingress(info.map_err(OpenError::bpf("find the empty XDP program"))?.id(), 0)
    }

    /// Gives the verdict, and the nanoseconds that the run took. It must be called in the ingress's namespace.
    ///
    /// Each run has a call of its own. With `repeat`, the kernel would give every run the frame as the last one left it.
    pub fn run(&self, frame: &[u8]) -> Result<(u32, u64), OpenError> {
        // struct xdp_md: data, data_end, data_meta, ingress_ifindex, rx_queue_index and egress_ifindex.
        let context = [0, frame.len() as u32, 0, self.ingress, 0, 0].map(u32::to_ne_bytes);
        let options = TestRunOptions {
            data_in: Some(frame),
            ctx_in: Some(context.as_flattened()),
            ..TestRunOptions::new()
        };
        let result =
            self.program.test_run(options).map_err(OpenError::bpf("run the XDP program"))?;
        Ok((result.return_value, result.duration.as_nanos() as u64))
    }
}
