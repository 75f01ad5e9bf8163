use super::*;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Barrier;
use std::sync::atomic::{AtomicUsize, Ordering};

fn assert_each_task_runs_once(cpu: &Cpu, count: usize) {
    let mut runs = vec![0; count];
    let mut scratch = vec![0.0; cpu.threads()];
    Workers::new(cpu, cpu.threads(), &mut scratch).for_each_chunk(
        &mut runs,
        1,
        |_, run, scratch| {
            run[0] += 1;
            scratch[0] += 1.0;
        },
    );
    assert_eq!(runs, vec![1; count]);
    assert_eq!(scratch.iter().sum::<f32>(), count as f32, "threads shared their scratch");
}

#[test]
fn a_turn_begins_when_the_last_has_ended() {
    for (threads, count) in [(1, 3), (2, 2), (3, 7), (5, 2)] {
        let (cpu, ended) =
            (Cpu::new().unwrap().with_threads(threads).unwrap(), AtomicUsize::new(0));
        let runs = Vec::from_iter((0..count).map(|_| AtomicUsize::new(0)));
        Workers::new(&cpu, threads, &mut []).for_each_in_turns(300, count, |[turn, index], _| {
            assert_eq!(runs[index].fetch_add(1, Ordering::Relaxed), turn);
            assert_eq!(ended.fetch_add(1, Ordering::Relaxed) / count, turn);
        });
        assert_eq!(ended.into_inner(), 300 * count);
    }
}

#[test]
fn a_panic_ends_all_turns() {
    let cpu = Cpu::new().unwrap().with_threads(3).unwrap();
    let run = || {
        Workers::new(&cpu, 3, &mut [])
            .for_each_in_turns(900, 3, |task, _| assert_ne!(task, [500, 1]))
    };
    assert!(catch_unwind(AssertUnwindSafe(run)).is_err());
    assert_each_task_runs_once(&cpu, 100);
}

#[test]
fn every_task_runs_once() {
    for threads in [1, 2, 3, 20] {
        let cpu = Cpu::new().unwrap().with_threads(threads).unwrap();
        for count in [0, 1, 2, 19, 1000] {
            assert_each_task_runs_once(&cpu, count);
        }
    }
}

#[test]
fn callers_share_one_pool() {
    let cpu = Cpu::new().unwrap().with_threads(3).unwrap();
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| (0..200).for_each(|count| assert_each_task_runs_once(&cpu, count)));
        }
    });
}

#[test]
fn a_workers_panic_reaches_the_caller_and_the_worker_lives_on() {
    let pool = SpinPool::new(2);
    let (both, caller) = (Barrier::new(2), thread::current().id());
    let work = || {
        both.wait();
        assert_eq!(thread::current().id(), caller);
    };
    assert!(catch_unwind(AssertUnwindSafe(|| pool.broadcast(1, &work))).is_err());
    pool.broadcast(1, &|| _ = both.wait());
}

#[test]
fn a_hosts_pool_may_call_too_often() {
    struct Eager(AtomicUsize);
    impl ThreadPool for Eager {
        fn threads(&self) -> usize {
            2
        }
        fn broadcast(&self, _helpers: usize, work: &(dyn Fn() + Sync)) {
            self.0.fetch_add(1, Ordering::Relaxed);
            thread::scope(|scope| (0..5).for_each(|_| _ = scope.spawn(work)));
        }
    }
    let pool = Arc::new(Eager(AtomicUsize::new(0)));
    assert_each_task_runs_once(&Cpu::new().unwrap().with_pool(pool.clone()), 100);
    assert_eq!(pool.0.load(Ordering::Relaxed), 1);
}

#[cfg(feature = "rayon")]
#[test]
fn rayon_can_supply_the_threads() {
    let pool = rayon_core::ThreadPoolBuilder::new().num_threads(3).build().unwrap();
    assert_each_task_runs_once(&Cpu::new().unwrap().with_pool(Arc::new(pool)), 100);
}

#[cfg(feature = "rayon")]
#[test]
fn a_caller_on_rayon_runs_no_other_job_while_it_waits() {
    let pool = Arc::new(rayon_core::ThreadPoolBuilder::new().num_threads(3).build().unwrap());
    let (cpu, held) = (Cpu::new().unwrap().with_pool(pool.clone()), std::sync::Mutex::new(()));
    let caller = |_: &rayon_core::Scope<'_>| {
        let _guard = held.lock().unwrap();
        assert_each_task_runs_once(&cpu, 1000);
    };
    pool.scope(|scope| (0..200).for_each(|_| scope.spawn(caller)));
}

#[test]
fn settings_are_checked() {
    let cpu = Cpu::from_settings(Some("portable"), Some("5")).unwrap();
    assert_eq!((cpu.isa().name(), cpu.threads()), ("portable", 5));
    for threads in ["0", "-1", "many", "99999999"] {
        let message = Cpu::from_settings(None, Some(threads)).unwrap_err().to_string();
        assert!(message.contains("OXIDNN_NUM_THREADS") && message.contains(threads), "{message}");
    }
    assert!(
        Cpu::from_settings(Some("mmx"), None).unwrap_err().to_string().contains("OXIDNN_MAX_ISA")
    );
}
