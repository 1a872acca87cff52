//! Which batch size runs now, and which is worth building next.

/// Batches that would have been better at a size before it is built, so that one burst builds nothing.
const DEMAND_TO_BUILD: u32 = 64;
/// A larger size takes much more memory for little more speed.
const LARGEST_CHEAP_SIZE: usize = 32;

#[derive(Clone, Copy, PartialEq)]
enum Status {
    Wanted(u32),
    Building,
    Ready,
    Failed,
}

#[derive(Default)]
pub struct Batching {
    /// Rising.
    sizes: Vec<(usize, Status)>,
}

/// The size for this many waiting frames: the next one up if they fill over half of it, or else the next one down.
fn best(sizes: impl Iterator<Item = usize>, waiting: usize) -> Option<usize> {
    sizes.reduce(|smaller, size| if waiting > smaller && waiting * 2 > size { size } else { smaller })
}

/// A dear size must leave frames for another lane. A shorter backlog is gone once smaller batches run.
fn is_worth_building(size: usize, waiting: usize) -> bool {
    size <= LARGEST_CHEAP_SIZE || waiting > size + size / 2
}

impl Batching {
    /// The smallest size is ready.
    pub fn new(sizes: Vec<usize>) -> Self {
        let status = |position| if position == 0 { Status::Ready } else { Status::Wanted(0) };
        Self { sizes: sizes.into_iter().enumerate().map(|(position, size)| (size, status(position))).collect() }
    }

    fn with(&self, accepts: impl Fn(Status) -> bool) -> impl Iterator<Item = usize> {
        self.sizes.iter().filter(move |(_, status)| accepts(*status)).map(|&(size, _)| size)
    }

    /// The ready size to run `waiting` frames at, and a size to start building.
    pub fn choose(&mut self, waiting: usize) -> (usize, Option<usize>) {
        let ready = best(self.with(|status| status == Status::Ready), waiting).unwrap_or(1);
        let possible = self.with(|status| status != Status::Failed);
        let ideal = best(possible.filter(|&size| size == ready || is_worth_building(size, waiting)), waiting);
        let is_building = self.with(|status| status == Status::Building).next().is_some();
        if let Some((size, status)) = self.sizes.iter_mut().find(|(size, _)| Some(*size) == ideal)
            && let Status::Wanted(demand) = *status
        {
            let builds = demand >= DEMAND_TO_BUILD && !is_building;
            *status = if builds { Status::Building } else { Status::Wanted(demand.saturating_add(1)) };
            return (ready, builds.then_some(*size));
        }
        (ready, None)
    }

    pub fn finish_build(&mut self, succeeded: bool) {
        for (_, status) in self.sizes.iter_mut().filter(|(_, status)| *status == Status::Building) {
            *status = if succeeded { Status::Ready } else { Status::Failed };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn demand(batching: &mut Batching, waiting: usize) -> Vec<usize> {
        (0..200).filter_map(|_| batching.choose(waiting).1).collect()
    }

    #[test]
    fn steady_load_builds_the_size_that_suits_it_once() {
        let mut batching = Batching::new(vec![1, 4, 16, 64]);
        assert_eq!((demand(&mut batching, 2), batching.choose(200)), (vec![], (1, None)));
        assert_eq!((demand(&mut batching, 200), demand(&mut batching, 10)), (vec![64], vec![]));
        batching.finish_build(true);
        assert_eq!(demand(&mut batching, 10), [16]);
        assert_eq!([32, 33, 500].map(|waiting| batching.choose(waiting).0), [1, 64, 64]);
    }

    #[test]
    fn a_dear_size_is_built_only_for_a_backlog_that_outlasts_it() {
        let mut batching = Batching::new(vec![1, 32, 64]);
        assert_eq!(demand(&mut batching, 96), [32]);
        batching.finish_build(true);
        assert_eq!((demand(&mut batching, 96), demand(&mut batching, 97)), (vec![], vec![64]));
    }

    #[test]
    fn a_size_that_cannot_be_built_gives_way_to_the_next() {
        let mut batching = Batching::new(vec![1, 4, 16]);
        assert_eq!(demand(&mut batching, 100), [16]);
        batching.finish_build(false);
        assert_eq!(demand(&mut batching, 100), [4]);
    }
}
