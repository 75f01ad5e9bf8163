//! Telling the parts of a split data set, such as `train` and `val`, from classes.
//!
//! A class may be named `train` or `test` too, so names alone do not decide: a training part holds
//! the folders of two classes or more, and stands alone or beside another part.

use super::listing::{Folder, Listing, name};
use super::warn;
use anyhow::{Result, ensure};
use std::collections::HashSet;

/// In the order in which they are preferred for holding out.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Role {
    Training,
    Validation,
    Test,
    Unlabelled,
}

const WORDS: [(Role, &[&str]); 4] = [
    (Role::Training, &["train", "training"]),
    (Role::Validation, &["val", "valid", "validation", "dev", "eval", "evaluation", "holdout"]),
    (Role::Test, &["test", "testing"]),
    (Role::Unlabelled, &["pred", "predict", "prediction", "unlabeled", "unlabelled"]),
];
/// As in `trainset` and `TestData`.
const ENDINGS: [&str; 5] = ["", "set", "data", "dataset", "images"];

pub(super) struct Parts {
    /// Its folders are the classes.
    pub(super) training: Listing,
    /// The first of these that has images of those classes is held out.
    pub(super) held_out: Vec<Listing>,
}

impl Parts {
    /// For a data set whose folders are its classes.
    pub(super) fn unsplit(root: Listing) -> Self {
        Parts { training: root, held_out: Vec::new() }
    }

    pub(super) fn find(root: Listing) -> Result<Self> {
        let mut named = Vec::from_iter(root.with_images().filter_map(|at| Some((role(at)?, at))));
        // The plainest name wins: `train` over `train_augmented`.
        named.sort_by_key(|(role, folder)| (*role, folder.path.as_os_str().len()));
        let Some(training) = training_part(&root, &named)? else { return Ok(Parts::unsplit(root)) };

        warn_of_unused(&root, named[0].1);
        let held_out = named.iter().filter(|(role, _)| role.is_held_out());
        let held_out = held_out.map(|(_, folder)| open(&root, folder)).collect::<Result<_>>()?;
        Ok(Parts { training, held_out })
    }
}

impl Role {
    fn is_held_out(self) -> bool {
        matches!(self, Role::Validation | Role::Test)
    }
}

/// `None` if the folders are classes. `named` has those with a part's name, sorted by role.
fn training_part(root: &Listing, named: &[(Role, &Folder)]) -> Result<Option<Listing>> {
    let count = |wanted| named.iter().filter(|(role, _)| *role == wanted).count();
    let unnamed = Vec::from_iter(root.with_images().filter(|folder| role(folder).is_none()));

    let Some(&(Role::Training, first)) = named.first() else {
        let are_parts = unnamed.is_empty()
            && count(Role::Validation) > 0
            && count(Role::Test) > 0
            && named.iter().all(|(_, at)| open(root, at).is_ok_and(|part| has_classes(&part)));
        ensure!(!are_parts, "its folders are parts of a data set, but none is to train on");
        return Ok(None);
    };
    let other_part = named.iter().find(|(role, _)| *role != Role::Training);
    if other_part.is_none() && root.with_images().count() > 1 {
        return Ok(None);
    }
    let training = open(root, first)?;
    if !has_classes(&training) {
        // As the only classes, `train` and `test` would give a run that learns nothing.
        ensure!(
            !unnamed.is_empty() || count(Role::Training) > 1,
            "{} should hold a folder of images for each of two classes or more",
            training.path.display()
        );
        return Ok(None);
    }

    // `train/2023` and `test/2023` are classes after all, if `bus` and `car` are built the same way.
    let classes =
        HashSet::<_>::from_iter(training.with_images().flat_map(|at| at.path.file_name()));
    let is_like_training = |folder: &Folder| {
        let below = folder.images.iter().flat_map(|image| image.strip_prefix(&folder.path));
        below.flatten().any(|step| classes.contains(step))
    };
    let pattern = other_part.is_some_and(|(_, folder)| is_like_training(folder));
    let look_alikes = unnamed.iter().filter(|folder| is_like_training(folder) == pattern).count();
    Ok((look_alikes < named.len()).then_some(training))
}

fn warn_of_unused(root: &Listing, training: &Folder) {
    for folder in root.folders.iter().filter(|folder| folder.path != training.path) {
        let path = folder.path.display();
        match (role(folder).is_some_and(Role::is_held_out), folder.images.is_empty()) {
            (true, true) => warn(format_args!("{path} has no usable image, so it is left out")),
            (false, false) => {
                warn(format_args!("skipping {path}: it is no part to train or score on"))
            }
            _ => {}
        }
    }
    if let Some(loose) = &root.loose_image {
        warn(format_args!("skipping images outside the parts, such as {}", loose.display()));
    }
}

/// By a word of its name, as in `seg_train` and `Test set`.
fn role(folder: &Folder) -> Option<Role> {
    let name = name(&folder.path).to_lowercase();
    let words = name.split(|letter: char| !letter.is_alphabetic());
    let stems = words.flat_map(|word| ENDINGS.iter().filter_map(|end| word.strip_suffix(end)));
    let stems = Vec::from_iter(stems);
    let found = WORDS.iter().find(|(_, words)| words.iter().any(|word| stems.contains(word)));
    found.map(|(role, _)| *role)
}

/// Unpacking `train.zip` into `train` often gives `train/train`.
fn open(outer: &Listing, folder: &Folder) -> Result<Listing> {
    let part = outer.enter(folder)?;
    if let [only] = Vec::from_iter(part.with_images())[..]
        && role(only) == role(folder)
    {
        let inner = part.enter(only)?;
        // Otherwise it is a class with such a name.
        if has_classes(&inner) {
            return Ok(inner);
        }
    }
    Ok(part)
}

fn has_classes(part: &Listing) -> bool {
    part.with_images().count() >= 2
}
