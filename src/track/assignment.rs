//! Pairs rows with columns for the greatest total gain: the Hungarian method, by shortest augmenting paths.
//!
//! It reads only the pairs that are allowed, so its time follows how many boxes overlap and not how many there are.

#[derive(Default)]
pub struct Assignment {
    /// The columns that each row may take, and what each would gain.
    options: Vec<(usize, f32)>,
    /// Where each row's options end.
    row_ends: Vec<usize>,
    rows: Vec<Row>,
    columns: Vec<Column>,
    /// The columns that the current search has reached, those with a final distance first.
    reached: Vec<usize>,
}

#[derive(Clone, Copy, Default)]
struct Row {
    column: Option<usize>,
    /// The gain of its column, less that column's price. No option of the row would leave it more.
    profit: f32,
}

#[derive(Clone, Copy)]
struct Column {
    row: Option<usize>,
    price: f32,
    /// In the current search: the least gain that is lost by handing this column on, and the row that it goes to.
    distance: f32,
    taker: usize,
    settled: bool,
}

impl Assignment {
    pub fn restart(&mut self, columns: usize) {
        self.options.clear();
        self.row_ends.clear();
        self.rows.clear();
        self.columns.clear();
        self.columns
            .resize(columns, Column { row: None, price: 0.0, distance: f32::INFINITY, taker: 0, settled: false });
    }

    /// Adds a row with its options, as a column and a finite gain above zero. The pairs so far stay the best possible.
    pub fn add_row(&mut self, options: impl IntoIterator<Item = (usize, f32)>) {
        self.options.extend(options);
        self.row_ends.push(self.options.len());
        self.rows.push(Row::default());
        self.augment(self.rows.len() - 1);
    }

    /// The column of each row, in the order that they were added.
    pub fn columns(&self) -> impl Iterator<Item = Option<usize>> {
        self.rows.iter().map(|row| row.column)
    }

    /// Whether each column has a row.
    pub fn taken(&self) -> impl Iterator<Item = bool> {
        self.columns.iter().map(|column| column.row.is_some())
    }

    /// Finds the cheapest chain of rows that each take the next one's column, ending at a free column or with a row
    /// going without.
    fn augment(&mut self, new_row: usize) {
        let (mut row, mut distance, mut settled) = (new_row, 0.0, 0);
        let (mut loser, mut loss) = (new_row, 0.0);
        let free_column = loop {
            let without = distance + self.rows[row].profit;
            if without < loss {
                (loser, loss) = (row, without);
            }
            self.reach_from(row, without);
            let nearest = self.reached.iter().enumerate().skip(settled).min_by(|a, b| {
                let (a, b) = (&self.columns[*a.1], &self.columns[*b.1]);
                // Among equals a free column ends the search at once.
                a.distance.total_cmp(&b.distance).then(a.row.is_some().cmp(&b.row.is_some()))
            });
            let Some((place, &column)) = nearest.filter(|(_, column)| self.columns[**column].distance < loss) else {
                break None;
            };
            distance = self.columns[column].distance;
            let Some(owner) = self.columns[column].row else {
                loss = distance;
                break Some(column);
            };
            self.reached.swap(settled, place);
            self.columns[column].settled = true;
            (row, settled) = (owner, settled + 1);
        };

        self.rows[new_row].profit = -loss;
        for column in self.reached.drain(..) {
            let column = &mut self.columns[column];
            if let Some(owner) = column.row.filter(|_| column.settled) {
                column.price += loss - column.distance;
                self.rows[owner].profit -= loss - column.distance;
            }
            (column.distance, column.settled) = (f32::INFINITY, false);
        }
        let mut vacant = free_column.or_else(|| self.rows[loser].column.take());
        while let Some(column) = vacant {
            let taker = self.columns[column].taker;
            self.columns[column].row = Some(taker);
            vacant = self.rows[taker].column.replace(column);
        }
    }

    /// Extends the search by the options of `row`, which giving up its column has cost `base` so far.
    fn reach_from(&mut self, row: usize, base: f32) {
        let start = row.checked_sub(1).map_or(0, |previous| self.row_ends[previous]);
        for &(index, gain) in &self.options[start..self.row_ends[row]] {
            let column = &mut self.columns[index];
            let distance = base + column.price - gain;
            if distance < column.distance && !column.settled {
                if column.distance == f32::INFINITY {
                    self.reached.push(index);
                }
                (column.distance, column.taker) = (distance, row);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn best_total(gains: &[Vec<f32>], taken: u32) -> f32 {
        let Some((row, rest)) = gains.split_first() else { return 0.0 };
        let free = (0..row.len()).filter(|column| taken >> column & 1 == 0 && row[*column] > 0.0);
        free.map(|column| row[column] + best_total(rest, taken | 1 << column)).fold(best_total(rest, taken), f32::max)
    }

    #[test]
    fn the_total_gain_equals_that_of_brute_force() {
        let (mut random, mut assignment) = (fastrand::Rng::with_seed(1), Assignment::default());
        for _ in 0..3000 {
            // Whole numbers add up exactly, and a small range of them makes ties.
            let (rows, columns, most) = (random.usize(..7), random.usize(..7), random.choice([3, 1000]).unwrap());
            let gains: Vec<Vec<f32>> =
                (0..rows).map(|_| (0..columns).map(|_| random.i32(-most / 2..most) as f32).collect()).collect();
            assignment.restart(columns);
            for row in &gains {
                assignment.add_row(row.iter().copied().enumerate().filter(|(_, gain)| *gain > 0.0));
            }
            let taken: Vec<_> = assignment.columns().flatten().collect();
            assert!((0..taken.len()).all(|index| !taken[..index].contains(&taken[index])), "{gains:?}");
            let total: f32 = assignment.columns().zip(&gains).filter_map(|(column, row)| Some(row[column?])).sum();
            assert_eq!(total, best_total(&gains, 0), "{gains:?}");
        }
    }
}
