//! The same three jobs, as `sacct`, Nextflow, AWS Batch and the Parallel Workloads Archive write them.

use serde_json::{Value, json};

use super::tests::{JOBS, times};
use super::*;

fn read(text: &str) -> Trace {
    Trace::read(text.as_bytes()).unwrap()
}

fn refusal(text: &str) -> String {
    Trace::read(text.as_bytes()).unwrap_err().to_string()
}

fn needs(job: &Job) -> String {
    serde_json::to_string(&job.needs).unwrap().replace('"', "")
}

fn waits(trace: &Trace) -> Vec<u64> {
    trace.jobs.iter().map(|job| job.waited.unwrap().as_secs()).collect()
}

#[track_caller]
fn assert_notes(trace: &Trace, expected: &[&str]) {
    let are_alike = trace.notes.iter().zip(expected).all(|(note, part)| note.contains(part));
    assert!(are_alike && trace.notes.len() == expected.len(), "{:#?}", trace.notes);
}

#[test]
fn sacct_gives_its_jobs_without_steps_or_unfinished_ones() {
    let parsable = "JobID|Account|Submit|Start|Elapsed|State|AllocTRES|
7|bio|2026-01-13T09:00:00|2026-01-13T09:10:00|05:00|COMPLETED|cpu=4,gres/gpu=2,mem=8G|
7.batch|bio|2026-01-13T09:10:00|2026-01-13T09:10:00|00:05:00|COMPLETED|cpu=4|
8_1|chem|2026-01-13T09:01:30|2026-01-13T09:10:00|00:20:34|FAILED|cpu=4|
9|bio|2026-01-13T10:00:00|None|00:00:00|CANCELLED by 5||
10|bio|2026-01-14T09:00:00|2026-01-14T09:00:00|00:00:45|TIMEOUT|gres/gpu:a100=1|
11|bio|2026-01-14T09:30:00|2026-01-14T09:30:00|00:01:00|RUNNING|cpu=1|
";
    assert_eq!(times(parsable), JOBS);
    let trace = Trace::read(parsable.as_bytes()).unwrap();
    let asked: Vec<_> = trace.jobs.iter().map(|job| (job.tenant.as_deref().unwrap(), job.needs.gpus)).collect();
    assert_eq!(asked, [("bio", Some(2)), ("chem", None), ("bio", Some(1))]);
    assert_notes(&trace, &["a step", "never started", "not ended"]);
    assert_eq!((needs(&trace.jobs[0]), waits(&trace)), ("{cpus:4.0,memory:8GiB,gpus:2}".to_owned(), vec![600, 510, 0]));

    let aligned = "\
JobID           JobName              Submit    Elapsed
------------ ---------- ------------------- ----------
7             my  trën 2026-01-13T09:00:00   00:05:00
7.0                     2026-01-13T09:10:00   00:05:00
8                       2026-01-13T09:01:30   00:20:34
10                 eval 2026-01-14T09:00:00   00:00:45
";
    assert_eq!(times(aligned), JOBS);
    assert_eq!(times(aligned.replace(' ', "\u{a0}")), JOBS);
}

#[test]
fn sacct_tells_its_steps_without_their_ids_or_says_that_it_cannot() {
    let rows = |user: &str| {
        format!(
            "JobName|{user}|Submit|Start|Elapsed|State
batch|ann|2026-01-13T09:00:00|2026-01-13T09:10:00|00:05:00|COMPLETED
batch||2026-01-13T09:10:00|2026-01-13T09:10:00|00:05:00|COMPLETED
extern||2026-01-13T09:10:00|2026-01-13T09:10:00|00:05:00|COMPLETED
\"fit|ann|2026-01-13T09:01:30|2026-01-13T09:10:00|00:20:34|COMPLETED
batch||2026-01-13T09:10:00|2026-01-13T09:10:00|00:20:34|COMPLETED
eval|bo|2026-01-14T09:00:00|2026-01-14T09:00:01|00:00:45|COMPLETED
gone|bo|2026-01-14T09:00:00|2026-01-14T09:30:00|00:00:00|CANCELLED by 5
batch||2026-01-14T09:30:00|2026-01-14T09:30:00|00:00:00|CANCELLED
"
        )
    };
    let srun = "python||2026-01-14T09:30:01|2026-01-14T09:30:01|00:00:40|COMPLETED";
    assert_eq!(times(rows("User") + srun), JOBS);
    assert_eq!(times(rows("Comment")), JOBS);
    assert!(refusal(&(rows("Comment") + srun)).contains("line 10 could be a job or a step"));
    assert_eq!(times("User|Submit|Start|Elapsed\nann|0|9|05:00\n|9|9|05:00"), JOBS[..1]);
    assert!(refusal("Submit|Start|Elapsed\n0|9|05:00\n9|9|05:00").contains("line 3 could be a job or a step"));
}

#[test]
fn a_value_that_sacct_has_cut_is_never_taken_for_whole() {
    let aligned = |elapsed: &str| {
        format!(
            "       JobID    Account      User              Submit    Elapsed  AllocTRES \n\
             ------------ ---------- --------- ------------------- ---------- ---------- \n\
             12345678_10+ astronomy+       ann 2026-01-13T09:00:00 {elapsed:>10} billing=8+ \n\
             12345678_10+ astronomy+           2026-01-13T09:10:00   00:05:00 cpu=8,gre+ \n"
        )
    };
    let trace = read(&aligned("00:05:00"));
    assert_notes(&trace, &["a step", "cut a name to \"astronomy+\""]);
    assert!(trace.unknown_needs.unwrap().starts_with("line 3, column \"AllocTRES\": \"billing=8+\" is cut off"));
    let pushed_along = read(&aligned("112-00:10:07"));
    assert_eq!(pushed_along.jobs[0].duration.as_secs(), 112 * 86_400 + 607);
    assert!(pushed_along.unknown_needs.unwrap().contains("\"billing=8+\""));
}

#[test]
fn sacct_gives_needs_nodes_and_suspensions() {
    let trace = read(
        "JobID|Submit|Start|End|ElapsedRaw|AllocTRES|ReqMem
1|1768294800|1768294800|1768298400|3600|billing=8,cpu=8,gres/gpu:a100=3,gres/gpu=3,mem=187.50G,node=3|
2|1768294801|1768294801|1768298400|60|cpu=2,gres/gpu:a100=1,gres/gpu:t4=1,gres/gpumem=9G|4000Mc
3|1768294802|1768294802|Unknown|60|cpu=2|
",
    );
    let asked = Vec::from_iter(trace.jobs.iter().map(needs));
    assert_eq!(asked, ["{cpus:8.0,memory:192000MiB,gpus:3}", "{cpus:2.0,memory:8000MiB,gpus:2}"]);
    assert_notes(&trace, &["not ended", "on line 3, \"ElapsedRaw\" is 1m, but", "1 job spanned up to 3 nodes"]);
    assert!(trace.notes[2].ends_with("came to 2.0 hours"));
}

#[test]
fn nextflow_gives_the_time_that_a_task_ran_without_its_wait() {
    let usual = "task_id,hash,native_id,name,status,exit,submit,duration,realtime,%cpu,cpus,memory
3,0a/1,13,RNA:ALIGN (a: 1),COMPLETED,0,2026-01-13 09:00:00.000,1h 5m,5m,98.0%,4,6 GB
1,0a/2,11,RNA:INDEX,CACHED,0,2025-12-01 09:00:00.000,4.9s,866ms,3.8%,1,-
4,0a/3,14,RNA:ALIGN (b),FAILED,137,2026-01-13 09:01:30.000,21m,20m 34s,-,4,6 GB
5,0a/4,15,PLOT,COMPLETED,0,2026-01-14 09:00:00.000,1d 45s,45.0s,12.5%,1,-
6,0a/5,16,PLOT,ABORTED,-,2026-01-14 09:00:01.000,-,-,-,1,-
7,0a/6,-,PLOT,FAILED,-,-,-,-,-,1,-
"
    .replace(',', "\t");
    let raw = "hash\tsubmit\tduration\trealtime\n0a\t1768294800000\t3900000\t300000\n\
               0b\t1768294890000\t1260000\t1234000\n0c\t1768381200000\t86445000\t45000";
    let stamped = "task_id,hash,submit,start,complete,duration\n1,0a,0,3600,3900,3900\n2,0b,90,116,1350,1260\n\
                   3,0c,86400,172800,172845,86445";
    for text in [usual.as_str(), raw, stamped] {
        assert_eq!((times(text), waits(&read(text))), (JOBS.to_vec(), vec![3600, 26, 86_400]), "{text}");
    }
    let trace = read(&usual);
    assert_notes(&trace, &["2 rows, each for a job with no run time", "from its cache"]);
    assert_eq!(
        (trace.jobs[0].task.as_deref(), needs(&trace.jobs[0])),
        (Some("ALIGN"), "{cpus:4.0,memory:6GiB}".into())
    );
    assert!(refusal("task_id\thash\tsubmit\tduration\n1\t0a\t0\t5m").contains("add realtime to trace.fields"));
    assert_eq!(times("task_id,submit,duration\n1,0,300"), JOBS[..1]);
}

const CREATED: u64 = 1_768_294_800_000;

fn batch_job(id: &str, submit: u64, start: u64, end: u64, more: Value) -> Value {
    let [submit, start, end] = [submit, start, end].map(|seconds| CREATED + seconds * 1000);
    let mut job =
        json!({"jobId": id, "status": "SUCCEEDED", "createdAt": submit, "startedAt": start, "stoppedAt": end});
    job.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    job
}

#[test]
fn aws_batch_reads_alike_however_its_answers_are_joined() {
    let jobs = JOBS.map(|(submit, ran)| (submit as u64, ran as u64));
    let [a, b, c] =
        jobs.map(|(submit, ran)| batch_job(&submit.to_string(), submit, submit + 7, submit + 7 + ran, json!({})));
    for text in [
        format!("{:#}", json!({"jobs": [a, b, c]})),
        format!("{}\n{}", json!({"jobSummaryList": [c, b], "nextToken": "x"}), json!({"jobs": [b, a]})),
        format!("{:#}", json!([a, b, c])),
        format!("{a}\n{b}\n{c}\n"),
        format!("```json\n{:#}\n```\n", json!([a, b, c])),
    ] {
        assert_eq!((times(&text), read(&text).start), (JOBS.to_vec(), Time(CREATED)), "{text}");
    }
}

#[test]
fn aws_batch_gives_attempts_arrays_dependencies_and_needs() {
    let attempt = |from: u64, to: u64| json!({"startedAt": CREATED + from * 1000, "stoppedAt": CREATED + to * 1000});
    let asks = json!({
        "jobDefinition": "arn:aws:batch:us-east-1:123456789012:job-definition/pose:3",
        "shareIdentifier": "lab",
        "container": {"resourceRequirements": [
            {"type": "GPU", "value": "2"}, {"type": "VCPU", "value": "0.5"}, {"type": "MEMORY", "value": "2048"},
        ]},
        "attempts": [attempt(10, 110), attempt(900, 1100)],
    });
    let jobs = json!({"jobs": [
        batch_job("a", 0, 900, 1100, asks),
        batch_job("b", 0, 10, 1324, json!({"arrayProperties": {"size": 2}})),
        batch_job("b:0", 90, 90, 1324, json!({"arrayProperties": {"size": 2, "index": 0}})),
        {"jobId": "b:1", "status": "FAILED", "createdAt": CREATED, "stoppedAt": CREATED, "attempts": []},
        batch_job("c", 5, 1400, 1445, json!({"dependsOn": [{"jobId": "b"}], "nodeProperties": {"numNodes": 2}})),
        batch_job("c#1", 5, 1400, 1445, json!({"nodeDetails": {"nodeIndex": 1}})),
        {"jobId": "d", "status": "RUNNING", "createdAt": CREATED, "startedAt": CREATED},
    ]});
    let trace = read(&jobs.to_string());
    assert_eq!(times(jobs.to_string()), [JOBS[0], JOBS[1], (1324.0, 45.0)]);
    assert_notes(&trace, &["a step", "never started", "not ended", "an array", "dependsOn", "up to 2 nodes"]);
    let Job { task, tenant, .. } = &trace.jobs[0];
    assert_eq!((task.as_deref(), tenant.as_deref(), waits(&trace)), (Some("pose"), Some("lab"), vec![10, 0, 76]));
    assert_eq!(needs(&trace.jobs[0]), "{cpus:0.5,memory:2GiB,gpus:2}");
}

#[test]
fn other_json_is_refused_with_the_cause() {
    for (text, cause) in [
        (r#"{"jobs": []}"#.to_owned(), "no job to replay"),
        (r#"{"jobs": [{"jobId": "a""#.to_owned(), "not whole JSON"),
        (r#"{"jobs": [{"job_id": 7, "time": {"submission": 5}}]}"#.to_owned(), "other logs as CSV"),
        (r#"[{"createdAt": "today"}]"#.to_owned(), "not as AWS Batch writes it"),
        (batch_job("a", 0, 9, 5, json!({})).to_string(), "job \"a\": stoppedAt makes the job end before it starts"),
        (batch_job("a", 7, 5, 9, json!({})).to_string(), "startedAt is before createdAt"),
        (batch_job("a", 0, 5, 9, json!({"createdAt": 1_768_294_800})).to_string(), "not a Unix time in milliseconds"),
    ] {
        assert!(refusal(&text).contains(cause), "{text}: {}", refusal(&text));
    }
    assert_eq!(times("[exported today]\nsubmit,duration\n0,300"), JOBS[..1]);
}

#[test]
fn the_standard_workload_format_reads_with_or_without_its_header() {
    let jobs = "
   1    100  10   300   4 -1 -1   4 3600 -1 1 5 2 -1 1 -1 -1 -1
   2    190  -1  1234  -1 -1 -1  40 7200 -1 0 6 2 -1 1 -1 -1 -1
   2    190  20  1000  40 -1 -1  40 7200 -1 2 6 2 -1 1 -1 -1 -1
   2     -1  50   234  40 -1 -1  40 7200 -1 4 6 2 -1 1 -1 -1 -1
; the queue was drained here
   3    300  -1    -1  -1 -1 -1   8 7200 -1 5 7 2 -1 1 -1 -1 -1
   4    400  60     0  -1 -1 -1   8 7200 -1 5 7 2 -1 1 -1 -1 -1
   5  86500   0 45.00   1 -1 -1   1   60 -1 5 -1 2 -1 1 -1 -1 -1
";
    let text = format!("; Version: 2.2\n; UnixStartTime: 1768294700\n;\n; MaxNodes: 4\n; MaxProcs: 64{jobs}");
    assert_eq!([times(jobs), times(&text)], [JOBS; 2]);
    let trace = read(&text);
    assert_notes(&trace, &["2 rows, each for a step", "2 rows, each for a job that never started", "up to 3 nodes"]);
    assert_eq!((trace.start, trace.clock_at_start), (Time(CREATED), 100_000));
    assert_eq!((trace.jobs[1].tenant.as_deref(), needs(&trace.jobs[1])), (Some("6"), "{cpus:40.0}".into()));
    assert!(refusal(&(text.clone() + "6 9 0")).contains("line 14 has 3 fields, and should have 18"));
    assert!(refusal(&text.replace("1234", "20m")).contains("line 7 has \"20m\", which is not a number"));
}
