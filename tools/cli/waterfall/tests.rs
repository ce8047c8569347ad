//! Logs whose answers are known by construction. `tests/cli.rs` starves a real engine.

use std::fmt::Write;

use super::trace::Role;
use super::verdict::Cause;
use super::*;

const CUZK_LOG: &str = "NE,1,GPU_END,lost,worker=0
    Dec 25 host cuzk[7]: TIMELINE,50000,GPU_END,porep-1-1,worker=0,partition=8,gpu_ms=4000
    2026-12-25 INFO cuzk_core::engine: something else
    TIMELINE,52000,GPU_START,porep-1-1,worker=1,partition=9
    TIMELINE,51999,SYNTH_END,porep-1-1,partition=9,synth_ms=5999
    CUZK_TIMING: gpu_tid=0 ntt_msm_h_ms=2400
    CUZK_TIMING: gpu_tid=0 tail_msm_ms=100 gpu_total_ms=3000
    TIMELINE,56000,GPU_END,porep-1-1,worker=1,partition=9,gpu_ms=4000
    TIMELINE,10,SYNTH_START,wdpost-1-0-[1 2 3],kind=window-post
    TIMELINE,3010,SYNTH_END,wdpost-1-0-[1 2 3],synth_ms=3000
    TIMELINE,3010,GPU_QUEUE,wdpost-1-0-[1 2 3],monolithic
    TIMELINE,3010,GPU_START,wdpost-1-0-[1 2 3],worker=0
    TIMELINE,5010,SYNTH_START,porep-1-2,partition=0
    TIMELINE,5011,GPU_END,wdpo";

fn trace(log: &str) -> Trace {
    parse::read(log.as_bytes()).unwrap()
}

/// The terminal's chart, the SVG, the page and the Perfetto trace.
fn charts(trace: &Trace) -> [String; 4] {
    let terminal = |out: &mut dyn io::Write, trace: &Trace, verdict: &Verdict| {
        text::write(out, trace, verdict, Style { columns: 80, colours: false })
    };
    [terminal, svg::write, html::write, perfetto::write].map(|draw| {
        let mut out = Vec::new();
        draw(&mut out, trace, &Verdict::of(trace)).unwrap();
        String::from_utf8(out).unwrap()
    })
}

/// Two jobs with 100 ms of kernels each, from 100 ms and from 500 ms. The second passes its stations at the
/// given times, and `wait` holds from 210 to 490 ms.
fn starved([submitted, started, queued]: [u64; 3], wait: Option<&str>) -> String {
    let mut log = "TIMELINE,0,ENGINE_START,-,version=1\n".to_owned();
    for (job, [submitted, started, queued], kernel) in [(1, [0, 0, 90], 100), (2, [submitted, started, queued], 500)] {
        let (micros, end) = (kernel * 1000, kernel + 100);
        writeln!(
            log,
            "TIMELINE,{submitted},JOB_START,j#{job},partitions=1
            TIMELINE,{started},SYNTH_START,j#{job},partition=0
            TIMELINE,{queued},SYNTH_END,j#{job},partition=0,synth_ms=1
            TIMELINE,{kernel},GPU_START,j#{job},worker=0,partition=0
            TIMELINE,{end},PHASE,j#{job},phase=msm_h,worker=0,device=0,partition=0,start_us={micros},dur_us=100000
            TIMELINE,{end},GPU_END,j#{job},worker=0,partition=0,gpu_ms=100"
        )
        .unwrap();
    }
    log.extend(
        wait.map(|cause| format!("TIMELINE,490,WAIT,-,cause={cause},thread=synth0.0,start_us=210000,dur_us=280000")),
    );
    let mut lines: Vec<_> = log.lines().collect();
    lines.sort_by_key(|line| line.split(',').nth(1).unwrap().parse::<u64>().unwrap());
    lines.join("\n") + "\n"
}

#[test]
fn a_gap_is_charged_to_what_held_the_next_partition_up() {
    for (stations, wait, cause) in [
        ([480, 480, 499], None, Cause::NoJob),
        ([480, 480, 499], Some("memory"), Cause::Memory),
        ([0, 90, 499], None, Cause::Synthesis),
        ([0, 90, 499], Some("ring_full"), Cause::Synthesis),
        ([0, 90, 499], Some("governor"), Cause::Governor),
        ([0, 490, 499], Some("ring_full"), Cause::RingFull),
        ([0, 490, 499], Some("parameters"), Cause::Parameters),
        ([0, 90, 180], None, Cause::Workers),
    ] {
        let verdict = Verdict::of(&trace(&starved(stations, wait)));
        assert_eq!((verdict.window, verdict.busy, verdict.bottleneck()), (500_000, 200_000, Some(cause)));
        assert_eq!((verdict.gaps[0].start, verdict.gaps[0].length, verdict.gaps[0].cause), (200_000, 300_000, cause));
    }
}

#[test]
fn an_emulation_is_named() {
    let trace = trace(&starved([0, 90, 180], None).replace("version=1", "version=1,emulated=rtx3090"));
    assert!(Verdict::of(&trace).lines(&trace).contains(&("Emulated", "as an rtx3090".to_owned())));
}

#[test]
fn a_card_that_waits_for_streamed_points_is_not_busy() {
    let sweep = "TIMELINE,900,PHASE,j#1,phase=stream,worker=0,device=0,partition=0,start_us=600000,dur_us=150000
        TIMELINE,900,PHASE,j#1,phase=msm_l,worker=0,device=0,partition=0,start_us=750000,dur_us=10000
        TIMELINE,900,PHASE,j#1,phase=stream,worker=0,device=0,partition=0,start_us=760000,dur_us=200000
        TIMELINE,900,PHASE,j#1,phase=msm_a,worker=0,device=0,partition=0,start_us=970000,dur_us=30000
        TIMELINE,1000,SWEEP,j#1,worker=0,device=0,partitions=2,start_us=600000,dur_us=400000";
    let verdict = Verdict::of(&trace(&(starved([0, 90, 499], None) + sweep)));
    assert_eq!((verdict.busy, verdict.held, verdict.bottleneck()), (240_000, 600_000, Some(Cause::Streaming)));
    assert_eq!((verdict.idle[&Cause::Streaming], verdict.idle[&Cause::Launches]), (350_000, 10_000));
}

#[test]
fn the_cpu_backend_is_not_called_a_gpu() {
    let on = |backend: &str| starved([0, 90, 499], None).replace("version=1", &format!("version=1,backend={backend}"));
    let [text, ..] = charts(&trace(&on("cpu")));
    assert!(text.contains("CPU busy") && !text.contains("GPU"), "{text}");
    assert!(charts(&trace(&(on("cuda") + &on("cpu"))))[0].contains("GPU busy"));
}

#[test]
fn the_time_between_two_runs_is_no_gap() {
    let trace = trace(&(starved([0, 90, 499], None) + &starved([0, 90, 499], None)));
    let verdict = Verdict::of(&trace);
    assert_eq!((trace.restarts.len(), trace.jobs.len(), verdict.window, verdict.busy), (1, 4, 1_000_000, 400_000));
}

#[test]
fn a_cuzk_log_may_be_prefixed_cut_and_restarted() {
    let trace = trace(CUZK_LOG);
    let jobs: Vec<_> = trace.jobs.iter().map(|job| job.id.as_str()).collect();
    assert_eq!(jobs, ["porep-1-1", "wdpost-1-0-[1 2 3]", "porep-1-2"]);
    assert_eq!((trace.restarts.len(), trace.bars(Role::Synth).count(), trace.bars(Role::Worker).count()), (1, 3, 3));
    let verdict = Verdict::of(&trace);
    assert_eq!((verdict.window, verdict.held, verdict.bottleneck()), (12_000_000, 10_000_000, Some(Cause::Synthesis)));
    let [text, ..] = charts(&trace);
    assert!(text.contains("20.8% by kernel time") && text.contains("Slowest phase  ntt_msm_h"), "{text}");
}

#[test]
fn a_log_is_read_as_editors_save_it_and_with_any_line_ends() {
    // Longer than one read, so that lines and characters are cut.
    let log = starved([0, 90, 499], None).replace("j#", "é𝄞#").repeat(100);
    let (expected, windows) = (trace(&log), format!("\u{feff}{}", log.replace('\n', "\r\n")));
    assert_eq!(expected.events, 1300);
    for bytes in [
        log.replace('\n', "\r").trim_end().into(),
        windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        windows.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        windows.into_bytes(),
    ] {
        assert!(format!("{:?}", parse::read(&bytes[..]).unwrap()) == format!("{expected:?}"));
    }
}

#[test]
fn a_job_id_stays_text() {
    let id = "</script><b>&\x1b[2J\"";
    let [text, svg, html, perfetto] = charts(&trace(&starved([0, 90, 499], None).replace("j#1", id)));
    assert!(text.contains("</script><b>&\u{fffd}[2J") && !text.contains('\x1b'));
    assert!(svg.contains("&lt;/script&gt;&lt;b&gt;&amp;") && !svg.contains("<b>"));
    assert!(html.matches("</script>").count() == 2 && !html.contains("<b>"));
    let perfetto: serde_json::Value = serde_json::from_str(&perfetto).unwrap();
    let events = perfetto["traceEvents"].as_array().unwrap();
    assert!(
        events.iter().any(|event| event["args"]["job"] == id.replace('\x1b', "\u{fffd}") && event["dur"] == 100_000)
    );
}

#[test]
fn the_picture_does_not_grow_with_the_log() {
    let log = (0..100_000).fold(String::new(), |log, index| {
        let (job, start) = (index / 10, index * 1000);
        log + &format!("TIMELINE,{index},PHASE,j#{job},phase=ntt,device=0,partition=0,start_us={start},dur_us=900\n")
    });
    let trace = trace(&log);
    assert_eq!((trace.events, Verdict::of(&trace).busy), (100_000, 90_000_000));
    assert!(charts(&trace)[1].len() < 30_000);
}

/// Any bytes as a log, which is read, judged and drawn in every form.
#[test]
fn fuzz_logs() {
    let others = "\nTIMELINE,600,SPAN,j#2,thread=synth0.0,partition=0,start_us=210000,dur_us=289000
        TIMELINE,600,CHECK,j#2,thread=gpu0,start_us=1000,dur_us=10
        TIMELINE,600,LOAD,-,circuit=porep-2k,step=parameters,start_us=0,dur_us=90000
        TIMELINE,600,PHASE,j#2,phase=verify,worker=0,device=0,partition=0,start_us=600000,dur_us=10
        TIMELINE,600,PHASE,j#2,phase=stream,worker=0,device=0,partition=0,start_us=499000,dur_us=900
        TIMELINE,600,SWEEP,j#2,worker=0,device=0,partitions=2,start_us=499000,dur_us=2000
        TIMELINE,601,GPU_PICKUP,j#2,partition=1
        TIMELINE,601,JOB_END,j#2,result=ok\n";
    let ours = starved([0, 90, 499], Some("governor")) + others;
    let seeds =
        [CUZK_LOG.to_owned(), ours.clone() + &starved([0, 9, 49], Some("ring_full")), ours.replace("ENGINE", "")];
    crate::fuzz_driver::run(200, &seeds.map(String::into_bytes), |log| {
        let trace = parse::read(log).unwrap();
        let verdict = Verdict::of(&trace);
        assert!(verdict.busy <= verdict.window && verdict.window <= trace.end.saturating_mul(trace.lanes.len() as u64));
        assert!(trace.lanes.iter().flat_map(|lane| &lane.bars).all(|bar| bar.start <= bar.end && bar.end <= trace.end));
        let [text, svg, html, perfetto] = charts(&trace);
        assert!(!(text + &svg).contains(|c: char| c.is_control() && c != '\n'));
        assert_eq!(html.matches("</script>").count(), 2);
        serde_json::from_str::<serde::de::IgnoredAny>(&perfetto).unwrap();
        trace.events > 0
    });
}

fn verdict_of(log: &str) -> String {
    let trace = trace(log);
    format!("{:?}", Verdict::of(&trace).lines(&trace))
}

#[test]
fn jobs_under_one_id_get_the_verdict_of_distinct_ones() {
    let log = |id: fn(u64) -> u64| {
        let starts = (0..3).map(|job| format!("TIMELINE,{job},SYNTH_START,w{},kind=window-post\n", id(job)));
        let rest = (0..3).map(|job| {
            let (at, id) = (3000 * (job + 1), id(job));
            format!("TIMELINE,{at},SYNTH_END,w{id},synth_ms={}\nTIMELINE,{at},GPU_START,w{id},worker=0\nTIMELINE,{},GPU_END,w{id},worker=0,gpu_ms=1000\n", at - job, at + 1000)
        });
        starts.chain(rest).collect::<String>()
    };
    assert_eq!((trace(&log(|_| 7)).jobs.len(), verdict_of(&log(|_| 7))), (3, verdict_of(&log(|job| job))));
}

#[test]
fn a_log_is_read_as_operators_have_it_and_nothing_is_dropped_in_silence() {
    let plain = starved([0, 100, 490], None);
    for key in ["log", "MESSAGE"] {
        let wrapped: String =
            plain.lines().map(|line| format!("{}\n", serde_json::json!({key: line, "z": "1"}))).collect();
        assert_eq!(verdict_of(&wrapped), verdict_of(&plain));
    }
    assert!(!verdict_of(plain.split_once('\n').unwrap().1).contains("GPU"));
    let ending = verdict_of(&format!("{plain}TIMELINE,700,JOB_END,j#2,outcome=failed\nTIMELINE,701,PHASE,j#2,pha"));
    assert!(ending.contains("1 failed") && ending.contains("1 damaged or unknown"), "{ending}");
    let mixed: String = plain
        .lines()
        .zip(plain.lines().map(|line| line.replace("0,", "1,")))
        .map(|(a, b)| format!("{b}\n{a}\n"))
        .collect();
    assert!(verdict_of(&mixed).contains("two provers"));
}
