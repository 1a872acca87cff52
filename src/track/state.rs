//! One track: which boxes may continue it, when it is published, and when it ends.

use super::motion::{Motion, extent_of};
use super::overlap::Region;
use crate::detection::{Detection, RotatedBox};

/// A track ends once it has been unseen for more inferred frames than `MAX_MISSES` and, if it was seen more than once,
/// for more frames than `MAX_UNSEEN_FRAMES`.
const MAX_MISSES: u32 = 2;
const MAX_UNSEEN_FRAMES: u32 = 30;
const MIN_IOU: f32 = 0.2;
/// Faint boxes are often background, so they must fit well.
const MIN_FAINT_IOU: f32 = 0.5;
/// A car that is called a truck keeps its box, whereas a bicycle has another box than its rider.
const MIN_OTHER_CLASS_IOU: f32 = 0.6;
/// Where two matches fit alike, these favour the same class, and the track that was not lost.
const OTHER_CLASS_WEIGHT: f32 = 0.8;
const LOST_WEIGHT: f32 = 0.7;
/// The weight of each new score in a track's mean.
const SCORE_SMOOTHING: f32 = 0.1;
/// Faint boxes are published while the mean is this share of the way from the threshold to 1. Otherwise one lucky
/// score would keep a patch of background on show for ever.
const TRUSTED_MARGIN: f32 = 1.0 / 3.0;

/// The rounds of matching, in order. Each has the boxes and tracks that the earlier ones left.
#[derive(Clone, Copy, PartialEq)]
pub enum Round {
    Confident,
    Faint,
    /// Confident boxes again, for tracks that were seen only once and must not take an older track's box.
    Newcomers,
    /// Confident boxes again, enlarged along with each track by the uncertainty of its place.
    Search,
}

impl Round {
    /// The furthest that each edge of a box is moved out, as a share of its size.
    pub fn max_growth(self) -> f32 {
        if self == Self::Search { 1.0 } else { 0.0 }
    }
}

pub struct Track {
    id: u64,
    motion: Motion,
    /// The class and the rotated box of its last detection.
    class: u32,
    obb: Option<RotatedBox>,
    /// What the last update published for it, and the filter's centre at that time.
    published: Option<(Detection, [f32; 2])>,
    mean_score: f32,
    seen_again: bool,
    unseen_frames: u32,
    /// Inferred frames since it was last seen. The frame at hand counts until the track is matched.
    misses: u32,
}

impl Track {
    /// Gives `detection` the id.
    pub fn start(id: u64, detection: &mut Detection) -> Self {
        detection.track = Some(id);
        let motion = Motion::new(extent_of(detection.bbox));
        Self {
            id,
            class: detection.class,
            obb: detection.obb,
            published: Some((detection.clone(), motion.centre())),
            motion,
            mean_score: detection.score,
            seen_again: false,
            unseen_frames: 0,
            misses: 0,
        }
    }

    /// Moves on to the next frame.
    pub fn advance(&mut self, inferred: bool) {
        if self.misses > 0 {
            self.motion.hold_size();
        }
        self.motion.advance();
        self.unseen_frames = self.unseen_frames.saturating_add(1);
        if inferred {
            self.misses += 1;
            self.published = None;
        }
    }

    pub fn takes_part_in(&self, round: Round) -> bool {
        self.misses > 0
            && match round {
                Round::Confident => self.seen_again,
                Round::Faint => self.seen_again && !self.is_lost(),
                Round::Newcomers => !self.seen_again,
                Round::Search => true,
            }
    }

    pub fn expected(&self) -> Region {
        Region::new(self.motion.extent, self.obb)
    }

    /// How far to enlarge boxes before comparing them with this track.
    pub fn growth(&self, round: Round) -> f32 {
        self.motion.uncertainty().min(round.max_growth())
    }

    /// A share of the larger of their two reaches that it has in common with any box that it can match.
    pub fn least_shared(&self, round: Round) -> f32 {
        // Only then are the reaches the very boxes that are compared. The margin is for rounding.
        if self.obb.is_none() && round != Round::Search { MIN_IOU * 0.99 } else { 0.0 }
    }

    /// What a match with `detection` is worth, if it is allowed.
    pub fn gain(&self, round: Round, detection: &Detection, iou: f32) -> Option<f32> {
        let (min_iou, class_weight) = match (round, detection.class == self.class) {
            (Round::Search, false) => return None,
            (_, false) => (MIN_OTHER_CLASS_IOU, OTHER_CLASS_WEIGHT),
            (Round::Faint, true) => (MIN_FAINT_IOU, 1.0),
            (_, true) => (MIN_IOU, 1.0),
        };
        let weight = detection.score.clamp(0.01, 1.0) * class_weight * if self.is_lost() { LOST_WEIGHT } else { 1.0 };
        (iou >= min_iou).then_some(iou * weight)
    }

    /// Gives `detection` the id if it is to be published.
    pub fn continue_with(&mut self, detection: &mut Detection, conf_threshold: f32) {
        self.motion.correct(extent_of(detection.bbox));
        let trusted = self.mean_score > conf_threshold + (1.0 - conf_threshold) * TRUSTED_MARGIN;
        if trusted || detection.score > conf_threshold {
            detection.track = Some(self.id);
            self.published = Some((detection.clone(), self.motion.centre()));
        }
        self.mean_score += (detection.score - self.mean_score) * SCORE_SMOOTHING;
        (self.class, self.obb) = (detection.class, detection.obb);
        (self.seen_again, self.unseen_frames, self.misses) = (true, 0, 0);
    }

    pub fn has_ended(&self) -> bool {
        self.misses > MAX_MISSES && (!self.seen_again || self.unseen_frames > MAX_UNSEEN_FRAMES)
    }

    /// The published detection, moved as far as the filter has since. Its size is kept: growth is too noisy to extend.
    pub fn predicted(&self, frame_size: [u32; 2]) -> Option<Detection> {
        let (mut detection, then) = self.published.clone()?;
        let (now, size) = (self.motion.centre(), frame_size.map(|side| side as f32));
        detection.transform([1.0; 2], [now[0] - then[0], now[1] - then[1]], frame_size);
        let [left, top, right, bottom] = detection.bbox;
        let in_sight = right >= 0.0 && bottom >= 0.0 && left <= size[0] && top <= size[1];
        detection.bbox = std::array::from_fn(|side| detection.bbox[side].clamp(0.0, size[side % 2]));
        for point in &mut detection.keypoints {
            (point.x, point.y) = (point.x.clamp(0.0, size[0]), point.y.clamp(0.0, size[1]));
        }
        in_sight.then_some(detection)
    }

    /// Whether it went unseen in the inferred frame before the one at hand.
    fn is_lost(&self) -> bool {
        self.misses > 1
    }
}
