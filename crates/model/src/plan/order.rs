//! Which cases share a lab, and in which order they run there.

use super::Case;
use crate::plan::DatapathId;

/// The indices of `cases`, a list for each lab.
///
/// The bare wire's labs come first, so that the one that `--hold` keeps is a datapath's. The tests
/// that overload come last in their lab, so that no gentler one meets what they left behind.
pub fn labs(cases: &[Case]) -> Vec<Vec<usize>> {
    let mut labs: Vec<Vec<usize>> = Vec::new();
    for (index, case) in cases.iter().enumerate() {
        match labs.iter_mut().rfind(|lab| cases[lab[0]].setup == case.setup) {
            Some(lab) => lab.push(index),
            None => labs.push(vec![index]),
        }
    }
    for lab in &mut labs {
        lab.sort_by_key(|&index| !cases[index].test.takes_rate);
    }
    labs.sort_by_key(|lab| cases[lab[0]].setup.datapath != DatapathId::None);
    labs
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::Plan;

    #[test]
    fn tests_share_a_lab_and_sizes_do_not() {
        let plan = Plan::of("datapath=xdp size=64,128");
        assert_eq!(labs(&plan.expand().unwrap().cases), [[1, 2, 0], [4, 5, 3]]);
    }
}
