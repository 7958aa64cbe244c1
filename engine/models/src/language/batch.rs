//! Prompts packed into rows, one for each token, with each shared prefix there once.

use std::ops::Range;

#[derive(Debug, Default)]
pub struct Batch {
    pub tokens: Vec<u32>,
    pub positions: Vec<usize>,
    pub prompts: Vec<Prompt>,
}

#[derive(Debug)]
pub struct Prompt {
    /// Its place in the list that was packed.
    pub index: usize,
    /// The row of each of its tokens.
    pub path: Vec<usize>,
    /// The rows that no earlier prompt has. They are the end of its path, and there is at least one.
    pub own: Range<usize>,
}

impl Prompt {
    /// The position of its first row of its own.
    pub fn shared(&self) -> usize {
        self.path.len() - self.own.len()
    }
}

impl Batch {
    /// Batches of about `rows` rows. No prompt is empty. A prefix can be shared only if no token
    /// sees a later one.
    pub fn pack(prompts: &[&[u32]], rows: usize, shares_prefixes: bool) -> Vec<Self> {
        let mut order: Vec<usize> = (0..prompts.len()).collect();
        order.sort_by_key(|index| prompts[*index]);
        let mut batches = Vec::<Self>::new();
        for index in order {
            let tokens = prompts[index];
            let shared = |batch: &Self| {
                let previous =
                    batch.prompts.last().filter(|_| shares_prefixes).map_or(&[][..], |last| prompts[last.index]);
                previous.iter().zip(&tokens[..tokens.len() - 1]).take_while(|(a, b)| a == b).count()
            };
            // A prompt that is mostly shared stays, even in a batch that is full.
            let fits = |batch: &Self| {
                let (shared, total) = (shared(batch), batch.tokens.len() + tokens.len());
                total - shared <= rows
                    || (shared * 4 >= rows && shared * 2 >= tokens.len() && total - shared <= 4 * rows.max(shared))
            };
            if !batches.last().is_some_and(fits) {
                batches.push(Self::default());
            }
            let batch = batches.last_mut().expect("there is one");
            batch.push(index, tokens, shared(batch));
        }
        batches
    }

    /// Runs of rows that have no tokens, and share nothing.
    pub(super) fn of_runs(lengths: impl IntoIterator<Item = usize>) -> Self {
        let mut batch = Self::default();
        lengths.into_iter().enumerate().for_each(|(index, length)| batch.push(index, &vec![0; length], 0));
        batch
    }

    fn push(&mut self, index: usize, tokens: &[u32], shared: usize) {
        let own = self.tokens.len()..self.tokens.len() + tokens.len() - shared;
        let inherited = self.prompts.last().map_or(&[][..], |previous| &previous.path[..shared]);
        let path = inherited.iter().copied().chain(own.clone()).collect();
        self.tokens.extend(&tokens[shared..]);
        self.positions.extend(shared..tokens.len());
        self.prompts.push(Prompt { index, path, own });
    }

    /// The row of each prompt's last token.
    pub fn last_rows(&self) -> Vec<usize> {
        self.prompts.iter().map(|prompt| prompt.own.end - 1).collect()
    }

    /// For each row, the row so many tokens before it.
    pub fn rows_before(&self, steps: usize) -> impl Iterator<Item = Option<usize>> {
        self.prompts.iter().flat_map(move |prompt| {
            (prompt.shared()..prompt.path.len()).map(move |position| Some(prompt.path[position.checked_sub(steps)?]))
        })
    }
}
