//! State that stays between calls.

use crate::{assert_close, floats, noise};
use oxidnn::ops::{Attention, Concat};
use oxidnn::{DataType, Device, Model, Port, Result, Session, Tensor};

const CACHE: &str = "past.0";

/// Its inputs attend to all so far. With `reads_past`, the old cache has a second reader.
fn decoder(reads_past: bool) -> Model {
    let port = |name| Port::new(name, DataType::F32).with_dims([None, Some(2), None, Some(4)]);
    let model =
        Model::from_fn(&Device::cpu().unwrap(), vec![port("x"), port(CACHE)], move |inputs| {
            let cache = inputs[1].apply(Concat::new(2), &[&inputs[0]])?;
            let keys = if reads_past {
                inputs[0].apply(Concat::new(2), &[&inputs[1]])?
            } else {
                cache.clone()
            };
            Ok(vec![inputs[0].apply(Attention::default(), &[&keys, &cache])?, cache])
        });
    model.with_outputs(vec![port("y"), port("present.0")])
}

fn step(session: &mut Session, positions: usize, seed: u32) -> Result<Tensor> {
    Ok(session.run(&[("x", &noise(&[3, 2, positions, 4], seed))])?.remove(0))
}

fn address(session: &Session) -> usize {
    session.state(CACHE).unwrap().buffer_from(0).unwrap().as_bytes().as_ptr().addr()
}

#[test]
fn a_cache_grows_in_place_and_gives_the_results_of_a_plain_loop() -> Result<()> {
    for reads_past in [false, true] {
        let (model, mut moves) = (decoder(reads_past), Vec::new());
        let (mut session, mut cache) = (model.session(), noise(&[3, 2, 0, 4], 0));
        for seed in 0..60 {
            let positions = 1 + seed as usize % 2 * 9;
            let mut wanted = model.run(&[&noise(&[3, 2, positions, 4], seed), &cache])?;
            assert_close(&step(&mut session, positions, seed)?, &wanted[0]);
            cache = wanted.remove(1);
            moves.push(address(&session));
        }
        assert_eq!(floats(session.state(CACHE).unwrap()), floats(&cache));
        moves.dedup();
        assert!(reads_past || moves.len() <= 3, "it moved {} times", moves.len());
    }
    Ok(())
}

#[test]
fn a_clone_and_a_kept_state_are_left_alone() -> Result<()> {
    let mut session = decoder(false).session();
    step(&mut session, 2, 1)?;
    step(&mut session, 1, 2)?;
    let mut branch = session.clone();
    step(&mut session, 1, 3)?;
    let kept = session.state(CACHE).unwrap().clone();
    let before = floats(&kept);
    step(&mut branch, 1, 4)?;
    step(&mut session, 1, 5)?;
    assert_eq!(floats(&kept), before);
    assert_eq!(floats(&session.state(CACHE).unwrap().slice(2, 0..4)?), before);
    assert_eq!(
        floats(&branch.state(CACHE).unwrap().slice(2, 3..4)?),
        floats(&noise(&[3, 2, 1, 4], 4))
    );
    Ok(())
}

#[test]
fn the_limit_holds_whether_or_not_the_state_grows_in_place() -> Result<()> {
    for reads_past in [false, true] {
        let mut session = decoder(reads_past).session();
        session.set_limit(5);
        let first = step(&mut session, 4, 1)?;
        let error = step(&mut session, 2, 2).unwrap_err().to_string();
        assert!(error.ends_with("a length of 6, above the limit of 5"), "{error}");
        step(&mut session, 1, 3)?;
        assert_eq!(session.state(CACHE).unwrap().dims(), [3, 2, 5, 4]);
        session.reset();
        assert_close(&step(&mut session, 4, 1)?, &first);
    }
    Ok(())
}
