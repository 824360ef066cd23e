//! Messages with extreme values, and ones whose handling panics.

use spillway_engine::basics::time::SECOND;
use spillway_sim::actors::poison::poisons;
use spillway_sim::coverage::Recovery;

use crate::deployment::{Deployment, gpu};

#[test]
fn a_poison_message_costs_only_itself() {
    let mut deployment = Deployment::new(&gpu(2, ""));
    deployment.world().be_thorough();
    for (n, poison) in (0..).zip(poisons(0)) {
        deployment.world().send_among_sound_messages(&poison, n);
        deployment.pass(SECOND * 2);
        assert!(deployment.world().platform.queue.is_empty(), "poison {n} sent a message back to the queue");
        assert_eq!(deployment.state(&format!("dropped-{n}")), "cancelled");
    }
    deployment.settle();
    assert_eq!(deployment.count("kept", "succeeded"), poisons(0).len());
    assert_eq!(deployment.world().coverage.of(Recovery::PanicContained), 3);
    let states = ["first-0", "last-0", "vast-0", "labelled-0", "heavy-0"].map(|id| deployment.state(id));
    assert_eq!(states, ["succeeded", "succeeded", "failed", "failed", "succeeded"]);
}
