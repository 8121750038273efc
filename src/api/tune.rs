//! Searches each kernel's settings by measurement, one kind of setting after another, all kernels at once.

use super::scheduled::scheduled;
use super::tuning::fingerprint;
use super::{Device, Error, Options, RunOptions, Settings, TunedKernel, Tuning, compile};
use crate::graph::{Dims, Graph, Tensors};
use crate::target::Machine;
use std::collections::BTreeSet;

/// A gain smaller than this is within the noise, and not worth overriding the cost model for.
const LEAST_GAIN: f64 = 0.005;

type Change = Box<dyn Fn(&mut Settings)>;

/// Times every legal strategy, nine tile sizes, four core counts and both buffering depths for each kernel of a graph,
/// at the sizes of `inputs`.
pub fn tune(graph: &Graph, options: &Options, run: &RunOptions, inputs: &Tensors) -> Result<Tuning, Error> {
    search(graph, options, run, inputs, &Settings::default())
}

/// Every kernel starts with the `first` settings.
fn search(
    graph: &Graph,
    options: &Options,
    run: &RunOptions,
    inputs: &Tensors,
    first: &Settings,
) -> Result<Tuning, Error> {
    let mut options = Options { tuning: None, ..options.clone() };
    let machine = options.machine()?;
    let program = scheduled(graph, &options, &machine)?.program;
    let untimed = |launch: &crate::schedule::Launch| TunedKernel {
        name: launch.name.clone(),
        fingerprint: fingerprint(&program.kernels[launch.kernel]),
        settings: first.clone(),
        microseconds: f64::INFINITY,
        untuned_microseconds: 0.0,
        trials: 0,
    };
    let device = match run.device {
        Device::Simulator => "sim",
        Device::Npu => "npu",
        Device::Cuda => "cuda",
    };
    let mut best =
        Tuning::new(options.target.name(), device, program.first_launches().into_iter().map(untimed).collect());
    let mut seen = BTreeSet::new();
    for round in rounds(&machine) {
        let start = best.clone();
        for change in round {
            let mut trial = start.clone();
            trial.kernels.iter_mut().for_each(|kernel| change(&mut kernel.settings));
            options.tuning = Some(trial.clone());
            let compiled = compile(graph, &options)?;
            let source = |kernel: &TunedKernel| {
                compiled.files().iter().find(|file| file.name.split('.').next() == Some(&kernel.name))
            };
            let new: Vec<bool> =
                trial.kernels.iter().map(|kernel| seen.insert(source(kernel).map(|file| file.text.clone()))).collect();
            if new.contains(&true) {
                let times = compiled.load(run)?.kernel_times(inputs, &Dims::new())?;
                for ((kernel, tried), _) in best.kernels.iter_mut().zip(trial.kernels).zip(new).filter(|(_, new)| *new)
                {
                    let Some(time) = times.iter().find(|time| time.name == kernel.name).map(|time| time.microseconds)
                    else {
                        continue;
                    };
                    kernel.untuned_microseconds = if kernel.trials == 0 { time } else { kernel.untuned_microseconds };
                    kernel.trials += 1;
                    if time < kernel.microseconds * (1.0 - LEAST_GAIN) {
                        kernel.microseconds = time;
                        kernel.settings = tried.settings;
                    }
                }
            }
        }
    }
    Ok(best)
}

/// Each round starts from the best settings of the rounds before it.
fn rounds(machine: &Machine) -> Vec<Vec<Change>> {
    fn round<T: Copy + 'static>(values: impl IntoIterator<Item = T>, set: fn(&mut Settings, T)) -> Vec<Change> {
        values
            .into_iter()
            .map(|value| Box::new(move |settings: &mut Settings| set(settings, value)) as Change)
            .collect()
    }
    let strategies = machine.strategies();
    let cores = match machine {
        Machine::Ascend(device) => device.cores,
        Machine::Cuda(gpu) => gpu.multiprocessors as u64,
    };
    vec![
        round([None].into_iter().chain(strategies.iter().copied().map(Some)), |settings, strategy| {
            settings.strategy = strategy
        }),
        round((9..=17).map(|power| 1 << power), |settings, elements| settings.tile_elements = Some(elements)),
        round([1, 2, 4, 16].map(|part| cores.div_ceil(part) as u32), |settings, cores| settings.cores = Some(cores)),
        round([1, 2], |settings, depth| settings.buffering = Some(depth)),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::graph::{Builder, DType};
    use crate::reference;

    #[test]
    fn a_poor_start_is_tuned_to_something_far_faster() {
        let mut b = Builder::new();
        let y = b.input("x", DType::F32, [1 << 19]).and_then(|x| b.neg(x)).unwrap();
        b.output("y", y);
        let graph = b.finish().unwrap();
        let inputs = reference::random_indices(&graph, 0).unwrap();
        let run = RunOptions { estimate_only: true, ..RunOptions::default() };
        let time_with = |tuning: Option<Tuning>| {
            let compiled = compile(&graph, &Options { tuning, ..Options::default() }).unwrap();
            compiled.load(&run).unwrap().kernel_times(&inputs, &Dims::new()).unwrap()[0].microseconds
        };

        let poor = Settings { strategy: None, tile_elements: Some(512), cores: Some(1), buffering: Some(1) };
        let tuned = search(&graph, &Options::default(), &run, &inputs, &poor).unwrap();
        let mut start = tuned.clone();
        start.kernels[0].settings = poor;

        // Each time is taken afresh, from a compile that is given the file.
        let before = time_with(Some(start));
        let after = time_with(Some(tuned.clone()));
        let by_the_cost_model = time_with(None);
        assert!(after < before / 5.0 && after < 1.2 * by_the_cost_model, "{before}, {after}, {by_the_cost_model}");
        assert_eq!(tuned.kernels[0].untuned_microseconds, before);
        assert_eq!(tuned.kernels[0].microseconds, after);
    }
}
