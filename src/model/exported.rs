//! Works out what a network's outputs mean from their shapes, or refuses to guess.

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::head::{Coding, Head, Level, Prototypes, Selection, Task, View};
use super::limits;

/// How the main output is arranged.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Layout {
    #[default]
    Auto,
    ChannelsFirst,
    AnchorsFirst,
    Objectness,
    EndToEnd,
}

/// What is known about the outputs besides their shapes.
#[derive(Clone, Debug, Default)]
pub struct Hints {
    pub layout: Layout,
    /// The `anchors` property: prior sizes for each grid, finest first.
    pub priors: Vec<Vec<[f32; 2]>>,
    /// As Ultralytics names it.
    pub task: Option<String>,
    pub keypoints: Option<[usize; 2]>,
    /// From the metadata or the graph's structure.
    pub classes: Option<usize>,
    /// The number of names in the label file.
    pub labels: Option<usize>,
    /// The metadata says that the output holds finished detections.
    pub finished: bool,
    /// The file has class names of its own, so its exporter would have said if the output were finished.
    pub described: bool,
}

/// Reads the `anchors` property.
pub fn parse_priors(text: &str) -> Result<Vec<Vec<[f32; 2]>>> {
    let group = |text: &str| {
        let numbers = super::numbers(text).context("anchors must be w,h pairs, with ; between the outputs")?;
        let (pairs, odd) = numbers.as_chunks::<2>();
        ensure!(odd.is_empty(), "anchors has a group of {} numbers, {text:?}; write w,h pairs", numbers.len());
        ensure!(numbers.iter().all(|&size| size > 0.0), "anchors has a size that is not above 0 in {text:?}");
        Ok(pairs.to_vec())
    };
    text.split(';').map(group).filter(|group| !group.as_ref().is_ok_and(Vec::is_empty)).collect()
}

/// The head of outputs with these shapes, batch included, for an input of this width and height.
pub fn describe(batched: &[Vec<usize>], input: [u32; 2], hints: &Hints) -> Result<Head> {
    let described = (|| {
        let shapes: Vec<Vec<usize>> = batched.iter().map(|shape| shape.iter().skip(1).copied().collect()).collect();
        for shape in &shapes {
            let values = shape.iter().try_fold(1usize, |values, &dim| values.checked_mul(dim));
            let limit = limits::OUTPUT_VALUES;
            ensure!(values.is_some_and(|values| (1..=limit).contains(&values)), "an output needs 1 to {limit} values");
        }
        let of_rank = |rank| (0..shapes.len()).filter(|&output| shapes[output].len() == rank).collect::<Vec<_>>();
        let head = match (&of_rank(1)[..], &of_rank(2)[..], &of_rank(3)[..]) {
            ([0], [], []) if shapes.len() == 1 => classifier(shapes),
            ([], [], maps @ [_, ..]) if maps.len() == shapes.len() => anchor_based(shapes, input, hints)?,
            ([], &[table], maps @ ([] | [_])) => tabular(shapes, table, maps.first().copied(), input, hints)?,
            _ => bail!("these are not a YOLO model's outputs; export it again with `yolo export format=onnx`"),
        };
        check_limits(&head)?;
        Ok(head)
    })();
    described.with_context(|| format!("cannot read outputs of shape {}", shapes_text(batched)))
}

pub fn shapes_text(shapes: &[Vec<usize>]) -> String {
    shapes.iter().map(|shape| format!("{shape:?}").replace(' ', "")).collect::<Vec<_>>().join(" and ")
}

pub fn check_limits(head: &Head) -> Result<()> {
    ensure!(head.classes <= limits::CLASSES, "it has {} classes, and the limit is {}", head.classes, limits::CLASSES);
    let extras = head.task.extras();
    ensure!(extras <= limits::EXTRAS, "it has {extras} extra columns, and the limit is {}", limits::EXTRAS);
    ensure!(head.levels.len() <= Head::MAX_LEVELS, "it has over {} grids of anchors", Head::MAX_LEVELS);
    ensure!(u32::try_from(head.anchors() * head.classes).is_ok(), "its anchors times its classes are over 2^32");
    Ok(())
}

fn classifier(shapes: Vec<Vec<usize>>) -> Head {
    let classes = shapes[0][0];
    let levels = vec![Level { grid: [1, 1], scores: View::channels_last(0, classes), ..Level::default() }];
    Head {
        task: Task::Classify,
        classes,
        coding: Coding::Scores,
        selection: Selection::Pairs,
        levels,
        prototypes: None,
        shapes,
    }
}

/// Input pixels per cell of a `[channels, height, width]` map.
fn map_stride(shape: &[usize], input: [u32; 2]) -> Result<u32> {
    let stride = input[0] as usize / shape[2];
    let fits = [shape[2] * stride, shape[1] * stride] == input.map(|side| side as usize);
    fits.then_some(stride as u32).with_context(|| format!("a map does not divide the {}x{} input", input[0], input[1]))
}

fn anchor_based(shapes: Vec<Vec<usize>>, input: [u32; 2], hints: &Hints) -> Result<Head> {
    ensure!(
        hints.priors.len() == shapes.len(),
        "these are {} raw anchor-based heads, and anchors has {} groups; set anchors=\"w,h,w,h;...\" with one group \
         for each output, finest grid first",
        shapes.len(),
        hints.priors.len()
    );
    let largest = |priors: &Vec<[f32; 2]>| priors.iter().map(|[width, height]| width * height).fold(0.0, f32::max);
    ensure!(
        hints.priors.is_sorted_by_key(largest),
        "anchors has larger sizes before smaller ones; put the finest grid's group first"
    );
    let mut outputs: Vec<usize> = (0..shapes.len()).collect();
    outputs.sort_by_key(|&output| std::cmp::Reverse(shapes[output][2]));
    let columns = shapes[outputs[0]][0] / hints.priors[0].len();
    let mut levels = Vec::new();
    for (&output, priors) in outputs.iter().zip(&hints.priors) {
        let shape = &shapes[output];
        ensure!(
            columns > 5 && shape[0] == columns * priors.len(),
            "{} channels are not {} anchors of 5 + classes each; check the anchors property",
            shape[0],
            priors.len()
        );
        let (grid, stride) = ([shape[2], shape[1]], map_stride(shape, input)? as f32);
        levels.extend(priors.iter().enumerate().map(|(index, &prior)| {
            let boxes = View::channels_first(output, grid[0] * grid[1]).skip(index * columns);
            Level { grid, stride, prior, boxes, scores: boxes.skip(5), extras: boxes }
        }));
    }
    let (task, coding, selection) = (Task::Detect, Coding::Priors, Selection::Suppress);
    Ok(Head { task, classes: columns - 5, coding, selection, levels, prototypes: None, shapes })
}

/// One output is a table of anchors, and `map` holds mask prototypes.
fn tabular(shapes: Vec<Vec<usize>>, table: usize, map: Option<usize>, input: [u32; 2], hints: &Hints) -> Result<Head> {
    let task = task(hints, map.map(|map| shapes[map][0]))?;
    let (outer, inner, extras) = (shapes[table][0], shapes[table][1], task.extras());
    let layout = match hints.layout {
        Layout::Auto => infer_layout([outer, inner], extras, input, hints)?,
        chosen => chosen,
    };
    let (anchors, columns, boxes) =
        if layout == Layout::ChannelsFirst || (layout == Layout::Objectness && has_priors(inner, input)) {
            (inner, outer, View::channels_first(table, inner))
        } else {
            (outer, inner, View::channels_last(table, inner))
        };
    let (coding, selection, box_columns) = match layout {
        Layout::EndToEnd => (Coding::Final, Selection::Keep, 4),
        Layout::Objectness => (Coding::Objectness, Selection::Suppress, 5),
        _ => (Coding::Centres, Selection::Suppress, 4),
    };
    let score_columns = columns.saturating_sub(box_columns + extras);
    let expected = if layout == Layout::EndToEnd { Some(2) } else { hints.classes };
    ensure!(
        score_columns > 0 && expected.is_none_or(|expected| expected == score_columns),
        "{columns} columns are not {box_columns} for the box, {} for scores and {extras} more for {task}; check the \
         layout property, or export the model again",
        expected.map_or("some".into(), |expected| expected.to_string())
    );
    let classes = match layout {
        // Such a file does not say how many classes it has.
        Layout::EndToEnd => hints.classes.or(hints.labels).unwrap_or(limits::CLASSES),
        _ => score_columns,
    };
    let (scores, extras) = (boxes.skip(box_columns), boxes.skip(box_columns + score_columns));
    let levels = vec![Level { grid: [anchors, 1], boxes, scores, extras, ..Level::default() }];
    let prototypes = map.map(|map| {
        let (grid, stride) = ([shapes[map][2], shapes[map][1]], map_stride(&shapes[map], input)?);
        anyhow::Ok(Prototypes { grid, stride, view: View::channels_first(map, grid[0] * grid[1]) })
    });
    Ok(Head { task, classes, coding, selection, levels, prototypes: prototypes.transpose()?, shapes })
}

fn task(hints: &Hints, coefficients: Option<usize>) -> Result<Task> {
    Ok(match (hints.task.as_deref(), hints.keypoints, coefficients) {
        (None | Some("segment"), None, Some(coefficients)) => Task::Segment { coefficients },
        (None | Some("pose"), Some([points @ 1..=limits::EXTRAS, values @ (2 | 3)]), None) => {
            Task::Pose { points, values }
        }
        (Some("obb"), _, None) => Task::Rotated,
        (None, None, None) | (Some("detect"), _, None) => Task::Detect,
        (task, keypoints, _) => bail!(
            "they do not fit its metadata (task {}, kpt_shape {keypoints:?}); export the model again",
            task.unwrap_or("unknown")
        ),
    })
}

/// The cells of the usual sets of grids.
fn pyramids(input: [u32; 2]) -> [usize; 3] {
    let cells = |stride: &u32| (input[0].div_ceil(*stride) * input[1].div_ceil(*stride)) as usize;
    [&[8, 16, 32][..], &[8, 16, 32, 64], &[4, 8, 16, 32]].map(|strides| strides.iter().map(cells).sum())
}

/// Whether these are three anchors to a cell, as in the original YOLOv5.
fn has_priors(anchors: usize, input: [u32; 2]) -> bool {
    pyramids(input).map(|cells| cells * 3).contains(&anchors)
}

fn infer_layout([outer, inner]: [usize; 2], extras: usize, input: [u32; 2], hints: &Hints) -> Result<Layout> {
    let pyramids = pyramids(input);
    let has_columns = |size: usize, box_columns: usize, classes: Option<usize>| {
        classes.is_some_and(|classes| size == box_columns + classes + extras)
    };
    let could_be_finished = inner == 6 + extras && !hints.described;
    let classes = hints.classes.or(hints.labels);
    let layout = if hints.finished {
        Some(Layout::EndToEnd)
    } else if has_priors(outer, input) || (has_priors(inner, input) && !has_columns(outer, 4, hints.classes)) {
        Some(Layout::Objectness)
    } else if could_be_finished {
        None
    } else if has_columns(outer, 4, hints.classes)
        || (!pyramids.contains(&outer) && (outer < inner || pyramids.contains(&inner)))
    {
        Some(Layout::ChannelsFirst)
    } else if has_columns(inner, 4, classes) {
        Some(Layout::AnchorsFirst)
    } else {
        has_columns(inner, 5, hints.classes).then_some(Layout::Objectness)
    };
    layout.ok_or_else(|| {
        anyhow!("the file does not say what its columns mean; set layout to channels-first, anchors-first, objectness or end-to-end")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(shape: &[usize], hints: &Hints) -> Result<(Coding, usize, usize)> {
        describe(&[shape.to_vec()], [640; 2], hints).map(|head| (head.coding, head.classes, head.anchors()))
    }

    #[test]
    fn shapes_that_can_mean_one_thing_need_no_setting() {
        let (bare, named) = (Hints::default(), |n| Hints { classes: Some(n), described: true, ..Hints::default() });
        assert_eq!(read(&[1, 84, 8400], &bare).unwrap(), (Coding::Centres, 80, 8400));
        assert_eq!(read(&[3, 5, 8400], &bare).unwrap(), (Coding::Centres, 1, 8400));
        assert_eq!(read(&[1, 25200, 6], &bare).unwrap(), (Coding::Objectness, 1, 25200));
        assert_eq!(read(&[1, 85, 25200], &bare).unwrap(), (Coding::Objectness, 80, 25200));
        assert_eq!(read(&[1, 8400, 6], &named(2)).unwrap(), (Coding::Centres, 2, 8400));
        assert_eq!(read(&[1, 8400, 85], &named(80)).unwrap(), (Coding::Objectness, 80, 8400));
        assert_eq!(read(&[1, 1004, 84], &named(1000)).unwrap(), (Coding::Centres, 1000, 84));
        assert_eq!(read(&[1, 300, 6], &Hints { finished: true, ..named(80) }).unwrap(), (Coding::Final, 80, 300));
    }

    #[test]
    fn shapes_that_could_mean_two_things_name_the_remedy() {
        for hints in [Hints::default(), Hints { labels: Some(2), ..Hints::default() }] {
            for (shape, text) in
                [([1, 8400, 6], "[1,8400,6]"), ([1, 300, 6], "[1,300,6]"), ([1, 8400, 85], "[1,8400,85]")]
            {
                let error = format!("{:#}", read(&shape, &hints).unwrap_err());
                assert!(error.contains(text) && error.contains("layout"), "{error}");
            }
        }
        assert!(format!("{:#}", read(&[1, 255, 20, 20], &Hints::default()).unwrap_err()).contains("anchors="));
    }

    #[test]
    fn anchors_in_the_wrong_order_are_refused() {
        let maps = [vec![1, 6, 20, 20], vec![1, 6, 40, 40]];
        let with = |text| describe(&maps, [640; 2], &Hints { priors: parse_priors(text).unwrap(), ..Hints::default() });
        assert_eq!(with("10,10;90,90").unwrap().levels[0].grid, [40, 40]);
        assert!(format!("{:#}", with("90,90;10,10").unwrap_err()).contains("finest"));
    }

    #[test]
    fn anchors_read_as_people_type_them() {
        let expected = [vec![[12.0, 18.0], [37.0, 49.5]], vec![[115.0, 73.0]]];
        for text in ["12,18,37,49.5;115,73", " 12, 18,  37,49.5 ; 115 73; ", "[12,18, 37,49.5];[(115,73)]"] {
            assert_eq!(parse_priors(text).unwrap(), expected);
        }
        assert!(["1,2,3", "a,b", "0,1", "1,nan"].iter().all(|text| parse_priors(text).is_err()));
    }
}
