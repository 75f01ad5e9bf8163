//! What a primitive does to its process: threads, forks and allocations.
//!
//! Each case runs in a forked child, where it is alone and the shared engine is still unmade.

#![cfg(target_os = "linux")]

use oxidnn_primitives::*;
use std::alloc::{GlobalAlloc, Layout as AllocLayout, System};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};

static ALLOCATIONS: AtomicUsize = AtomicUsize::new(0);

struct Counting;

// SAFETY: every call is passed on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: AllocLayout) -> *mut u8 {
        ALLOCATIONS.fetch_add(1, Ordering::Relaxed);
        // SAFETY: the caller's promise is passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: AllocLayout) {
        // SAFETY: the caller's promise is passed on.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// Runs `case` in a child, which an alarm ends if it hangs.
#[track_caller]
fn in_child(case: impl FnOnce()) {
    // SAFETY: the child leaves by `_exit`, and so never returns into the test harness.
    unsafe {
        let child = libc::fork();
        assert!(child >= 0);
        if child == 0 {
            libc::alarm(120);
            libc::_exit(catch_unwind(AssertUnwindSafe(case)).is_err().into());
        }
        let mut status = 0;
        assert_eq!((libc::waitpid(child, &mut status, 0), status), (child, 0), "the child failed");
    }
}

fn plain(dims: &[usize]) -> MemoryDesc {
    MemoryDesc::new(dims, DataType::F32, Layout::RowMajor).unwrap()
}

/// Multiplies two matrices of ones, and says how many threads that started.
fn threads_started_by_a_product(cpu: &Cpu) -> usize {
    let threads = || std::fs::read_dir("/proc/self/task").unwrap().count();
    let (before, ones, mut product) = (threads(), vec![1f32; 1 << 16], vec![0f32; 1 << 16]);
    let plan = Matmul::new(&plain(&[256, 256]), &plain(&[256, 256])).plan_forward(cpu).unwrap();
    plan.execute(cpu, ProductArgs::new(&ones, &ones, &mut product)).unwrap();
    assert!(product.iter().all(|&sum| sum == 256.0));
    threads() - before
}

fn a_forked_child_starts_workers_of_its_own() {
    let cpu = Cpu::new().unwrap().with_threads(2).unwrap();
    assert_eq!(threads_started_by_a_product(&cpu), 1);
    in_child(|| assert_eq!(threads_started_by_a_product(&cpu), 1));
    assert_eq!(threads_started_by_a_product(&cpu), 0);
}

/// Pins the calling thread to the CPU that it is on.
fn pin() {
    // SAFETY: the set is initialised, and the call gets its size.
    unsafe {
        let mut allowed: libc::cpu_set_t = std::mem::zeroed();
        libc::CPU_SET(libc::sched_getcpu().try_into().unwrap(), &mut allowed);
        assert_eq!(libc::sched_setaffinity(0, size_of_val(&allowed), &allowed), 0);
    }
}

/// The CPUs of the thread that has this folder in `/proc`.
fn allowed_cpus(thread: impl AsRef<Path>) -> String {
    let status = std::fs::read_to_string(thread.as_ref().join("status")).unwrap();
    status.lines().find(|line| line.starts_with("Cpus_allowed:")).unwrap().to_owned()
}

fn a_pinned_caller_gets_all_the_cpus_of_its_process() {
    // SAFETY: the child has no other thread.
    unsafe { std::env::remove_var("OXIDNN_NUM_THREADS") };
    let (count, all) = (std::thread::available_parallelism().unwrap(), allowed_cpus("/proc/self"));
    let caller = move || {
        pin();
        let (pinned, cpu) = (allowed_cpus("/proc/thread-self"), Cpu::new().unwrap());
        assert_eq!(cpu.threads(), count.get());
        let two = cpu.with_threads(2).unwrap();
        assert_eq!(threads_started_by_a_product(&two), 1);
        assert_eq!(allowed_cpus("/proc/thread-self"), pinned);
        let threads = std::fs::read_dir("/proc/self/task").unwrap();
        let unpinned =
            threads.filter(|thread| allowed_cpus(thread.as_ref().unwrap().path()) == all);
        assert!(unpinned.count() >= 2, "the worker has the caller's pinning");
    };
    std::thread::spawn(caller).join().unwrap();
}

fn one_allowed_cpu_gives_one_thread() {
    // SAFETY: the child has no other thread.
    unsafe { std::env::remove_var("OXIDNN_NUM_THREADS") };
    pin();
    let allowed = || allowed_cpus("/proc/self");
    let (before, cpu) = (allowed(), Cpu::new().unwrap());
    assert_eq!((cpu.threads(), threads_started_by_a_product(&cpu)), (1, 0));
    assert_eq!(allowed(), before);
}

fn one_requested_thread_starts_no_other() {
    assert_eq!(threads_started_by_a_product(&Cpu::new().unwrap().with_threads(1).unwrap()), 0);
}

fn a_fork_waits_for_a_lock_that_another_thread_holds() {
    let (count, locked) = (Lock::new(0), std::sync::Barrier::new(2));
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let mut count = count.lock();
            locked.wait();
            std::thread::sleep(std::time::Duration::from_millis(50));
            *count = 1;
        });
        locked.wait();
        in_child(|| assert_eq!(*count.lock(), 1));
    });
    // A fork does not wait for its own thread.
    let held = count.lock();
    in_child(|| drop(held));
    in_child(|| assert_eq!(*count.lock(), 1));
}

fn execution_allocates_nothing() {
    fn erased(descriptor: impl Primitive, cpu: &Cpu) -> Plan {
        Plan::new(&descriptor, cpu, &[Request::Add]).unwrap().erase()
    }
    let cpu = &Cpu::new().unwrap().with_threads(1).unwrap();
    let image = &MemoryDesc::new(&[2, 12, 9, 9], DataType::Bf16, Layout::ChannelBlocks(8)).unwrap();
    let whole = |dims: &[usize]| plain(dims).with_type(DataType::I32);
    let conv = |weights: &[usize]| Conv::new(image, &plain(weights)).padding([1, 1]);
    let mut plans = vec![
        erased(Matmul::new(image, image), cpu),
        erased(Pooling::new(image, PoolKind::Max, [3, 3]), cpu),
        erased(BatchNorm::new(image).training(), cpu),
        erased(LayerNorm::new(image, 1..4), cpu),
        erased(Lrn::new(image, 3), cpu),
        erased(Softmax::new(image, 1), cpu),
        erased(Binary::new(BinaryOp::Mul, image, &plain(&[9])), cpu),
        erased(Binary::new(BinaryOp::Add, &whole(&[3]), &whole(&[9, 1])), cpu),
        erased(Evaluate::new(Formula::Sin, std::slice::from_ref(image)), cpu),
        erased(Gather::new(image, &whole(&[5]), 1), cpu),
        erased(TopK::new(image, 1, 3), cpu),
        erased(Reduction::new(&whole(&[9, 9]), ReduceOp::Max, &[0]), cpu),
        erased(Concat::new(&vec![image.clone(); 20], 1), cpu),
        erased(Reduction::new(image, ReduceOp::Mean, &[0, 2]), cpu),
        erased(Resampling::new(image, [5, 12], Interpolation::Linear), cpu),
    ];
    for conv in [conv(&[20, 12, 3, 3]), conv(&[12, 1, 1, 3, 3])] {
        let forward = conv.plan_forward(cpu).unwrap();
        plans.push(erased(forward.backward_data(forward.dst_desc()), cpu));
        plans.push(erased(forward.backward_weights(forward.dst_desc()), cpu));
        plans.push(erased(forward.backward_bias(forward.dst_desc()), cpu));
        plans.push(erased(conv.then(Eltwise::Gelu), cpu));
    }
    for plan in plans {
        let zeros = |descs: &[MemoryDesc]| {
            descs.iter().map(|desc| Memory::zeroed(desc).unwrap()).collect::<Vec<_>>()
        };
        let (inputs, mut outputs) = (zeros(plan.input_descs()), zeros(plan.output_descs()));
        let inputs: Vec<_> = inputs.iter().map(Memory::view).collect();
        let mut outputs: Vec<_> = outputs.iter_mut().map(Memory::view_mut).collect();
        let mut scratch = vec![0; plan.scratch_size()];

        let before = ALLOCATIONS.load(Ordering::Relaxed);
        plan.run(cpu, &inputs, &mut outputs, Some(&mut scratch)).unwrap();
        assert_eq!(ALLOCATIONS.load(Ordering::Relaxed), before, "{plan:?}");
    }
}

/// One test, so that no other thread of the harness holds a lock at the moment of a fork.
#[test]
fn cases() {
    in_child(a_forked_child_starts_workers_of_its_own);
    in_child(a_pinned_caller_gets_all_the_cpus_of_its_process);
    in_child(one_allowed_cpu_gives_one_thread);
    in_child(one_requested_thread_starts_no_other);
    in_child(a_fork_waits_for_a_lock_that_another_thread_holds);
    in_child(execution_allocates_nothing);
}
