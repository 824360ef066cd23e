//! Generates `examples/trace.csv`: an invented week of a motion-capture lab, with classes by day and a nightly batch.
//!
//! `cargo run -p spillway-replay --example sample_trace > examples/trace.csv`

const HOUR: u64 = 3600;

fn main() {
    let mut random = fastrand::Rng::with_seed(7);
    let mut jobs: Vec<(u64, u64, &str)> = Vec::new();
    for day in 0..7 {
        let midnight = day * 24 * HOUR;
        for hour in [9, 11, 14, 16] {
            if day >= 5 || random.u8(..4) == 0 {
                continue;
            }
            let mut at = midnight + hour * HOUR;
            for _ in 0..random.u8(12..36) {
                at += random.u64(5..200);
                let fails_early = random.u8(..10) == 0;
                jobs.push((at, if fails_early { random.u64(10..40) } else { random.u64(220..400) }, "classes"));
            }
        }
        for _ in 0..random.u8(4..12) {
            jobs.push((midnight + random.u64(8 * HOUR..20 * HOUR), random.u64(2..40).pow(2) * 3, "research"));
        }
        for _ in 0..random.u8(15..30) {
            jobs.push((midnight + 23 * HOUR + random.u64(..30), random.u64(40..120), "nightly"));
        }
    }
    jobs.sort_unstable();
    println!("submit_s,duration_s,gpus,tenant");
    jobs.iter().for_each(|(at, duration, tenant)| println!("{},{duration},1,{tenant}", at - jobs[0].0));
}
