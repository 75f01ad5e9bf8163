//! A run of training, one epoch at a time.
//!
//! No random generator lives longer than a step. Each is forked from the seed by epoch and by image
//! or step, so neither the threads nor a resumption can change what it gives.

use super::checkpoint::{self, Checkpoint, Epoch, Record};
use super::data::{Batch, Dataset, Reading, Split};
use super::progress::Progress;
use super::settings::{Options, Purpose, is_built_in};
use crate::architecture::{self, Architecture, Network};
use crate::photo::Preprocessing;
use crate::pretrained::{Description, Pretrained};
use anyhow::{Context, Result, ensure};
use oxidnn::Device;
use oxidnn::nn::{Mode, Parameters, Random, cross_entropy};
use oxidnn::optim::{AdamW, CosineSchedule, Optimiser};
use std::time::Instant;

/// The learning rate rises during the first of this many parts of a run.
const WARM_UP_SHARE: u64 = 10;
/// How many points of the loss's curve an epoch keeps at most.
const CURVE_POINTS: usize = 20;

pub(super) struct Run<'a> {
    pub(super) record: Record,
    pub(super) network: Network,
    pub(super) split: Split,
    data: &'a Dataset,
    preprocessing: Preprocessing,
    body: Optimiser,
    head: Optimiser,
    /// Layers run on the device of their input.
    device: Device,
}

impl<'a> Run<'a> {
    pub(super) fn begin(options: &Options, data: &'a Dataset) -> Result<Self> {
        let (name, classes) = (options.model(data), data.classes.len());
        let (architecture, preprocessing);
        let mut weights = None;
        options.check_freeze(name)?;
        let resized = |own: Preprocessing| {
            let resized = Preprocessing { side: options.image_size.unwrap_or(own.side), ..own };
            resized.check().map(|()| resized)
        };
        if is_built_in(name) {
            preprocessing = resized(match data.side() {
                Some(side) => Preprocessing::whole(side),
                None if name == architecture::SMALL => Preprocessing::imagenet(32),
                None => Preprocessing::imagenet(224),
            })?;
            architecture = Architecture::named(name, preprocessing.side, classes)
                .context("there is no such network")?;
        } else {
            let old = Pretrained::load(name.as_ref())?;
            architecture = old.architecture.with_classes(classes);
            preprocessing = resized(old.preprocessing)?;
            let (side, own) = (preprocessing.side, old.preprocessing.side);
            let has_one_size = matches!(architecture, Architecture::Small { .. });
            ensure!(
                side == own || !has_one_size,
                "--image-size is {side}, but {name} takes only {own}"
            );
            weights = Some(architecture.with_new_head(&*old.network)?);
        }
        let labels = data.classes.iter().cloned().enumerate().collect();
        let config = Description { architecture, preprocessing, labels }.to_timm();
        let cannot_fine_tune = || format!("cannot fine-tune {name}");
        let config = config.with_context(cannot_fine_tune)?;
        let settings = options.settle(data, weights.as_ref()).with_context(cannot_fine_tune)?;
        let device = options.device.open(settings.precision)?;
        let run = Run::new(Record::new(settings, data.fingerprint(), config), data, device)?;
        if let Some(weights) = weights {
            run.network.parameters().load(&weights)?;
        }
        Ok(run)
    }

    /// The checkpoint is enough: the model that the run began with is not read again.
    pub(super) fn resume(
        Checkpoint { record, tensors }: Checkpoint,
        options: &Options,
        data: &'a Dataset,
    ) -> Result<Self> {
        let description =
            Description::from_timm(&record.config).context("the checkpoint is damaged")?;
        options.ensure_agree(&record.settings, description.preprocessing.side)?;
        let (earlier, given) = (&record.data, data.fingerprint());
        let advice = match record.reading() {
            Reading::BeforeVersion3 if data.side().is_none() => {
                "; an earlier oxidnn began it, so --data must hold the classes' folders directly"
            }
            _ => "",
        };
        ensure!(
            *earlier == given,
            "cannot resume with other data: the run began on {earlier}, but these are {given}{advice}"
        );
        let device = options.device.open(record.settings.precision)?;
        let run = Run::new(record, data, device).context("the checkpoint is damaged")?;
        run.state().load(&tensors).context("the checkpoint is damaged")?;
        Ok(run)
    }

    /// It starts from the seed's random network, even to resume: dropout's seeds are in no file.
    fn new(record: Record, data: &'a Dataset, device: Device) -> Result<Self> {
        // Reading the configuration back makes images here just what `classify` will make of them.
        let Description { architecture, preprocessing, .. } =
            Description::from_timm(&record.config)?;
        let network = architecture.random(&mut record.settings.random(Purpose::Weights))?;
        let split = data.split(&record.settings.random(Purpose::Split))?;
        let (parameters, head) = (network.parameters(), format!("{}.", architecture.head()));
        for (name, parameter) in parameters.iter() {
            if record.settings.freeze && !name.starts_with(&head) {
                parameter.set_frozen(true);
            }
        }
        parameters.move_to(&device)?;
        let optimiser = |of_head: bool| {
            let part = parameters.iter().filter(|(name, _)| name.starts_with(&head) == of_head);
            AdamW::new().build(&part.map(|(name, each)| (name, each.clone())).collect())
        };
        let (body, head) = (optimiser(false)?, optimiser(true)?);
        Ok(Run { record, network, split, data, preprocessing, body, head, device })
    }

    pub(super) fn state(&self) -> Parameters {
        checkpoint::state(self.network.parameters(), [&self.body, &self.head])
    }

    pub(super) fn is_finished(&self) -> bool {
        self.images_left() == 0
    }

    pub(super) fn images_left(&self) -> usize {
        let epochs = self.record.settings.epochs as usize - self.record.history.len();
        epochs.saturating_mul(self.split.training.len())
    }

    /// Trains and scores the next epoch, and returns a line about it.
    pub(super) fn epoch(&mut self, progress: &Progress) -> Result<String> {
        let title =
            format!("epoch {}/{}", self.record.history.len() + 1, self.record.settings.epochs);
        let start = Instant::now();
        let losses = self.train(|images, losses| {
            let recent = &losses[losses.len().saturating_sub(CURVE_POINTS)..];
            progress.advance(images, format!("{title}: loss {:.3}", mean(recent)));
        });
        let losses = losses.context(title.clone())?;
        let speed = self.split.training.len() as f64 / start.elapsed().as_secs_f64();
        progress.advance(0, format!("{title}: scoring"));
        let (held_out_loss, accuracy) = self.score().context(title.clone())?;

        let (loss, percent) = (mean(&losses), accuracy * 100.0);
        let loss_curve = even_parts(&losses, CURVE_POINTS.min(losses.len())).map(mean).collect();
        self.record.history.push(Epoch { loss, loss_curve, held_out_loss, accuracy });
        Ok(format!("{title}: loss {loss:.4}, held-out accuracy {percent:.2}%, {speed:.0} images/s"))
    }

    /// Returns each step's loss. After a step, `report` gets its size and the losses so far.
    fn train(&mut self, report: impl Fn(usize, &[f64])) -> Result<Vec<f64>> {
        let (settings, epoch) = (&self.record.settings, self.record.history.len() as u64);
        let random = |purpose| settings.random(purpose).fork(epoch);
        let mut order = self.split.training.clone();
        random(Purpose::Order).shuffle(&mut order);

        // Batch norm cannot learn from a single image, so the remainder is spread over all batches.
        let batches = order.len().div_ceil(settings.batch as usize).min(order.len() / 2);
        let steps = batches as u64 * u64::from(settings.epochs);
        let schedule =
            CosineSchedule::new(settings.learning_rate, steps).warm_up(steps / WARM_UP_SHARE);

        let (augmentation, mut losses) = (random(Purpose::Augmentation), Vec::new());
        for (step, numbers) in (epoch * batches as u64..).zip(even_parts(&order, batches)) {
            let Batch { images, labels } = self.batch(numbers, Some(&augmentation))?;
            let seed = random(Purpose::Dropout).fork(step).next_u64();
            let mode = if settings.freeze { Mode::TrackedEval } else { Mode::Train { seed } };
            let loss = cross_entropy(&self.network.forward(&images, mode)?, &labels)?;
            losses.push(self.finite(loss.item()?)?);
            loss.backward()?;
            self.body.step(schedule.rate(step))?;
            self.head.step(schedule.rate(step) * settings.head_factor)?;
            report(numbers.len(), &losses);
        }
        Ok(losses)
    }

    /// The loss and the accuracy on the held-out images.
    fn score(&self) -> Result<(f64, f64)> {
        let (mut total_loss, mut right) = (0.0, 0);
        for numbers in self.split.held_out.chunks(self.record.settings.batch as usize) {
            let Batch { images, labels } = self.batch(numbers, None)?;
            let logits = self.network.forward(&images, Mode::Eval)?;
            let loss = self.finite(cross_entropy(&logits, &labels)?.item()?)?;
            total_loss += loss * numbers.len() as f64;

            let (logits, labels) = (logits.to_vec::<f32>()?, labels.to_vec::<i64>()?);
            let guesses = logits.chunks(self.data.classes.len()).map(likeliest);
            right += guesses.zip(labels).filter(|&(guess, label)| guess == Some(label)).count();
        }
        let count = self.split.held_out.len() as f64;
        Ok((total_loss / count, right as f64 / count))
    }

    fn batch(&self, numbers: &[usize], augmentation: Option<&Random>) -> Result<Batch> {
        let Batch { images, labels } =
            self.data.batch(numbers, &self.preprocessing, augmentation)?;
        Ok(Batch { images: images.to(&self.device)?, labels: labels.to(&self.device)? })
    }

    fn finite(&self, loss: f32) -> Result<f64> {
        let rate = self.record.settings.learning_rate;
        ensure!(
            loss.is_finite(),
            "training has diverged, with a loss of {loss}; begin again with a --learning-rate \
             below {rate:?}"
        );
        Ok(loss.into())
    }
}

/// `count` runs of neighbours, whose lengths differ by one at most.
fn even_parts<T>(items: &[T], count: usize) -> impl Iterator<Item = &[T]> {
    let start = move |part: usize| part * (items.len() / count) + part.min(items.len() % count);
    (0..count).map(move |part| &items[start(part)..start(part + 1)])
}

fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

/// The first of the largest, as in `classify`.
fn likeliest(logits: &[f32]) -> Option<i64> {
    (0..).zip(logits).min_by(|(_, left), (_, right)| right.total_cmp(left)).map(|(class, _)| class)
}
