use hopbench_model::plan::Plan;
use hopbench_model::results::FaultKind::{self, *};
use hopbench_model::results::{
    CpuLoad, GuestUse, OvsUse, PmdCounts, QueueCounts, SpinnerUse, ThreadUse, Trial,
};

const MS: u64 = 1_000_000;

/// The faults of half a second at 100 kpps that went well, but for `change`.
fn kinds(plan: &str, change: impl Fn(&mut Trial)) -> Vec<FaultKind> {
    let case = Plan::of(&format!("datapath=ovs-dpdk test=cost {plan}")).first_case().unwrap();
    let mut trial =
        Trial { duration_ns: 500 * MS, asked_pps: Some(1e5), offered_pps: 1e5, ..Trial::default() };
    (trial.ledger.offered, trial.ledger.received) = (50_000, 50_000);
    (trial.tester.idle_ns, trial.cpu.busy_ns) = (400 * MS, 100 * MS);
    trial.loads = vec![CpuLoad {
        cpu: 1,
        of_datapath: true,
        window_ns: 500 * MS,
        own_ns: 100 * MS,
        ..CpuLoad::default()
    }];
    trial.surroundings.datapath_cpus = vec![1];
    change(&mut trial);
    super::faults(&case, &trial).iter().map(|fault| fault.kind).collect()
}

#[test]
fn frames_must_be_whole_in_their_place_and_accounted_for() {
    assert_eq!(kinds("", |_| ()), []);
    assert_eq!(kinds("", |trial| trial.ledger.corrupted = 1), [DamagedFrames]);
    assert_eq!(kinds("", |trial| trial.ledger.mistagged = 1), [Misdelivered]);
    assert_eq!(kinds("", |trial| trial.ledger.unattributed = -1), [OpenLedger]);
    let guests = |received: [u64; 2]| {
        move |trial: &mut Trial| {
            trial.guests = Some(GuestUse { received: received.into(), threads: Vec::new() })
        }
    };
    assert_eq!(kinds("topology=pv guests=2", guests([25_000, 25_000])), []);
    assert_eq!(kinds("topology=pv guests=2", guests([10_000, 40_000])), [Misdelivered]);
}

#[test]
fn time_must_belong_to_a_thread_on_a_cpu_that_was_given() {
    let spun = |busy_ms: u64| {
        move |trial: &mut Trial| {
            trial.spinner = Some(SpinnerUse { idle_left_percent: 0.0, left_percent: 0.0 });
            trial.loads[0].close(busy_ms * MS);
        }
    };
    assert_eq!([kinds("", spun(115)), kinds("", spun(125))], [vec![], vec![TimeLeftOver]]);
    assert_eq!(kinds("", |trial| trial.surroundings.rps_cpus = vec![1]), []);
    let strayed = |trial: &mut Trial| {
        trial.loads[0].cpu = 5;
        trial.cpu.threads =
            vec![ThreadUse { name: "helper".into(), cpu: 5, polls: false, run_ns: 1, busy_ns: 1 }];
    };
    assert_eq!(kinds("", strayed), [WorkElsewhere]);
}

#[test]
fn loss_is_excused_by_a_pause_that_was_seen_and_never_by_its_looks() {
    let lost = |change: fn(&mut Trial)| {
        kinds("", |trial| {
            (trial.ledger.received, trial.tester.lossy_percent) = (48_500, 4.0);
            change(trial);
        })
    };
    assert_eq!(lost(|_| ()), [Overload]);
    assert_eq!(lost(|trial| trial.loads[0].stolen_ns = 10 * MS), []);
    assert_eq!(lost(|trial| trial.tester.paused_ns = 15 * MS), []);
    assert_eq!(
        lost(|trial| trial.ledger.drops = [("port0.xdp_drop".into(), 1500)].into()),
        [OwnDrops]
    );
    assert_eq!(lost(|trial| trial.ledger.unattributed = 1500), [OpenLedger]);
}

#[test]
fn the_load_must_be_the_one_asked_for() {
    assert_eq!(kinds("flows=l3:30000", |_| ()), []);
    assert_eq!(kinds("flows=l3:30000 direction=both", |_| ()), [FewFlows]);
    assert_eq!(kinds("", |trial| trial.offered_pps = 98e3), [RateNotOffered]);
    assert_eq!(
        kinds("", |trial| (trial.ledger.offered, trial.ledger.received) = (999, 999)),
        [FewBursts]
    );
    assert_eq!(
        [kinds("queues=4", |_| ()), kinds("queues=4 flows=l3:2", |_| ())],
        [vec![], vec![IdleQueues]]
    );
    let idle = QueueCounts { port: 0, queue: 3, cpu: 1, packets: 0 };
    assert_eq!(
        kinds("queues=4", |trial| trial.ovs.get_or_insert_default().counts.queues = vec![idle]),
        [IdleQueues]
    );
}

#[test]
fn a_setting_is_in_play_only_if_packets_reach_it() {
    let hits = |plan: &str, [simple_match, emc, megaflow]: [u64; 3]| {
        let mut ovs = OvsUse::default();
        let hits =
            [("simple_match", simple_match), ("emc", emc), ("smc", 0), ("megaflow", megaflow)];
        ovs.counts.hits = hits.map(|(tier, hits)| (tier.into(), hits)).into();
        kinds(&format!("other-config={plan}"), |trial| trial.ovs = Some(ovs.clone()))
    };
    assert_eq!(
        [hits("emc-enable=true", [999, 1, 0]), hits("smc-enable=true", [0, 999, 1])],
        [[NotInPlay]; 2]
    );
    assert_eq!(
        [hits("emc-enable=true", [0, 999, 1]), hits("smc-enable=false", [0, 500, 500])],
        [[]; 2]
    );
    let idle = PmdCounts { cpu: 1, packets: Some(0), busy_cycles: None };
    assert_eq!(
        kinds("pmd-cores=2", |trial| trial.ovs.get_or_insert_default().counts.pmds = vec![idle]),
        [IdlePoller]
    );
}

#[test]
fn the_datapath_must_be_settled_and_the_machine_ours() {
    assert_eq!(kinds("", |trial| trial.surroundings.has_cold_caches = true), [ColdCaches]);
    assert_eq!(
        kinds("", |trial| (trial.loads[0].stolen_ns, trial.loads[0].foreign_ns) =
            (20 * MS, 20 * MS)),
        []
    );
    assert_eq!(kinds("", |trial| trial.loads[0].stolen_ns = 30 * MS), [StolenTime]);
    assert_eq!(kinds("", |trial| trial.loads[0].foreign_ns = 30 * MS), [ForeignLoad]);
    assert_eq!(kinds("", |trial| trial.cpu.throttled = true), [Throttled]);
    assert_eq!(kinds("", |trial| trial.surroundings.other_run = Some(7)), [OtherRun]);
    let paused = |longest_ms: u64, off_cpu_ms: u64| {
        kinds("", |trial| {
            let tester = &mut trial.tester;
            (tester.paused_ns, tester.longest_pause_ns, tester.off_cpu_ns) =
                (200 * MS, longest_ms * MS, off_cpu_ms * MS);
        })
    };
    assert_eq!(
        [paused(5, 0), paused(5, 200), paused(200, 0)],
        [vec![], vec![Paused], vec![Paused]]
    );
    let kernel_received = |trial: &mut Trial| {
        (trial.tester.paused_ns, trial.tester.off_cpu_ns) = (200 * MS, 300 * MS);
        trial.loads.push(CpuLoad { kernel_ns: 290 * MS, ..CpuLoad::default() });
    };
    assert_eq!(kinds("", kernel_received), []);
}
