//! Gives objects ids that last from frame to frame: ByteTrack (Zhang et al., ECCV 2022).
//!
//! Confident boxes are matched with tracks first, and faint ones then continue the tracks that are left. Unlike in
//! the paper, a new object is published at once, and a last round looks further for tracks whose place is uncertain,
//! which keeps ids when frames are skipped.

mod assignment;
mod motion;
mod overlap;
mod state;
#[cfg(test)]
mod tests;

use assignment::Assignment;
use overlap::{Region, Sieve};
use state::{Round, Track};

use crate::detection::Detection;

const FAINTEST_SCORE: f32 = 0.1;
/// A box that scores under this starts no track if a better one of its class overlaps it by over `ECHO_IOU`. NMS
/// leaves such second boxes, and each would be counted as another object.
const ECHO_SCORE: f32 = 0.5;
const ECHO_IOU: f32 = 0.5;

/// The threshold to run the detector at, so that the tracker gets faint boxes too.
pub fn detection_threshold(conf_threshold: f32) -> f32 {
    conf_threshold.min(FAINTEST_SCORE)
}

/// Tracks the objects of one stream. Each frame, in order, is one call of `update` or `predict`.
#[derive(Default)]
pub struct Tracker {
    tracks: Vec<Track>,
    last_id: u64,
    assignment: Assignment,
}

impl Tracker {
    /// Takes an inferred frame's detections, found at `detection_threshold`, and returns those to publish: with ids,
    /// by falling score, and at the detector's coordinates.
    ///
    /// These are the ones above `conf_threshold`, less weak second boxes on one object, and the faint ones that
    /// continue a track which has lately scored well.
    pub fn update(&mut self, mut detections: Vec<Detection>, conf_threshold: f32) -> Vec<Detection> {
        detections.retain(|detection| !detection.score.is_nan());
        detections.iter_mut().for_each(|detection| detection.track = None);
        sort_by_falling_score(&mut detections);
        self.tracks.iter_mut().for_each(|track| track.advance(true));

        let regions: Vec<_> = detections.iter().map(Region::of).collect();
        let first_faint = detections.partition_point(|detection| detection.score > conf_threshold);
        let (mut confident, mut faint) = ((0..first_faint).collect(), (first_faint..detections.len()).collect());
        let mut frame = Frame { detections, regions, conf_threshold };
        self.associate(Round::Confident, &mut frame, &mut confident);
        self.associate(Round::Faint, &mut frame, &mut faint);
        self.associate(Round::Newcomers, &mut frame, &mut confident);
        confident.retain(|&index| !frame.is_echo(index));
        self.associate(Round::Search, &mut frame, &mut confident);

        self.tracks.retain(|track| !track.has_ended());
        for index in confident {
            self.last_id += 1;
            self.tracks.push(Track::start(self.last_id, &mut frame.detections[index]));
        }
        frame.detections.retain(|detection| detection.track.is_some());
        frame.detections
    }

    /// Stands in for a skipped frame: what the last update returned, moved on, less what has left the frame.
    pub fn predict(&mut self, frame_size: [u32; 2]) -> Vec<Detection> {
        self.tracks.iter_mut().for_each(|track| track.advance(false));
        let mut detections: Vec<_> = self.tracks.iter().filter_map(|track| track.predicted(frame_size)).collect();
        sort_by_falling_score(&mut detections);
        detections
    }

    /// Ends all tracks. Their ids are not used again.
    pub fn reset(&mut self) {
        self.tracks.clear();
    }

    /// Continues tracks with the detections that `open` lists, and takes those off the list.
    fn associate(&mut self, round: Round, frame: &mut Frame, open: &mut Vec<usize>) {
        let takes_part = |track: &&mut Track| !open.is_empty() && track.takes_part_in(round);
        let mut tracks: Vec<_> = self.tracks.iter_mut().filter(takes_part).collect();
        if tracks.is_empty() {
            return;
        }
        let reaches: Vec<_> = open.iter().map(|&index| frame.regions[index].reach(round.max_growth())).collect();
        let (mut sieve, mut options) = (Sieve::new(&reaches), Vec::new());
        self.assignment.restart(open.len());
        for track in &tracks {
            let (expected, growth) = (track.expected(), track.growth(round));
            sieve.each_near(expected.reach(growth), track.least_shared(round), |column| {
                let iou = expected.iou(&frame.regions[open[column]], growth);
                options.extend(track.gain(round, &frame.detections[open[column]], iou).map(|gain| (column, gain)));
            });
            self.assignment.add_row(options.drain(..));
        }
        for (track, column) in tracks.iter_mut().zip(self.assignment.columns()) {
            if let Some(column) = column {
                track.continue_with(&mut frame.detections[open[column]], frame.conf_threshold);
            }
        }
        let mut taken = self.assignment.taken();
        open.retain(|_| taken.next() == Some(false));
    }
}

/// The detections of an inferred frame, by falling score.
struct Frame {
    detections: Vec<Detection>,
    regions: Vec<Region>,
    conf_threshold: f32,
}

impl Frame {
    fn is_echo(&self, index: usize) -> bool {
        let (detection, region) = (&self.detections[index], &self.regions[index]);
        let mut better = self.detections.iter().zip(&self.regions).take(index);
        detection.score < ECHO_SCORE
            && better.any(|(other, place)| other.class == detection.class && place.iou(region, 0.0) > ECHO_IOU)
    }
}

fn sort_by_falling_score(detections: &mut [Detection]) {
    detections.sort_by(|a, b| b.score.total_cmp(&a.score));
}
