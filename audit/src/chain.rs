//! The chain said what the log says: the validator's own follower is run again, on an archive node.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context, Result};
use regnal_chain::{Settings, Subtensor};
use regnal_events::{
    Anchor, Block, Blocks, Event, Hotkey, Observation, Rulebook, State,
    audit::{Finding, MAX_FINDINGS},
    chain::{Chain, Change, Header, Subnet},
};
use regnal_storage::{Checkpoint, replay::walk};
use url::Url;

use crate::{
    Audit, ChainCheck, Depth,
    integrity::{Standing, standings},
};

const DEADLINE: Duration = Duration::from_secs(60);
/// An hour. An archive node may be a little behind the validator's.
const ARCHIVE_LAG: Blocks = Blocks(300);

#[derive(Clone, Debug)]
pub struct Archive {
    pub endpoints: Vec<Url>,
    /// Leaves out the blocks before the first logged one from here on.
    pub from: Option<Block>,
}

struct Logged {
    event: u64,
    header: Header,
    changes: Vec<Change>,
    /// Whose transactions and weights the node was reporting.
    validator: Option<Hotkey>,
}

impl Audit {
    pub fn chain<R: Rulebook>(&mut self, archive: &Archive, progress: impl Fn(u64, u64)) -> Result<()> {
        let wanted = archive.from.unwrap_or_default();
        let (mut first, mut known, mut blocks) = (None, None, Vec::new());
        let earlier = self.memory.progress.blocks;
        let state = walk::<R>(self.history.source(), |event, state, logged| {
            let Event::Observed(Observation::Block { header, changes }) = logged else { return };
            if header.number >= wanted {
                let first =
                    *first.get_or_insert(state.chain().head().map_or(header.number, |head| head.number + Blocks(1)));
                if earlier.is_none_or(|(from, to)| first < from || first > to || header.number > to) {
                    known.get_or_insert_with(|| state.chain().clone());
                    blocks.push(Logged {
                        event,
                        header: *header,
                        changes: changes.clone(),
                        validator: state.role().validator,
                    });
                }
            }
        })?;
        let Some(subnet) = state.chain().subnet() else {
            self.find("the log names no chain and subnet, so it is of a simulation or has not begun".into());
            return Ok(());
        };
        let (from_block, to_block) = (first.context("the log ends before --from-block")?, state.chain().block());

        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let blocks_read = runtime.block_on(async {
            let read = self.compare_blocks::<R>(archive, subnet, known.unwrap_or_default(), &blocks, progress).await?;
            self.check_the_present(archive, subnet, &state).await.map(|()| read)
        });
        let blocks_read = blocks_read.context("the archive node cannot be read")?;
        let from = earlier.filter(|(_, to)| from_block <= *to).map_or(from_block, |(from, _)| from.min(from_block));
        self.memory.progress.blocks = Some((from, to_block));
        self.report.chain = Some(ChainCheck { from_block, to_block, blocks_read });
        self.report.reach(Depth::Observations);
        Ok(())
    }

    async fn compare_blocks<R: Rulebook>(
        &mut self,
        archive: &Archive,
        subnet: Subnet,
        mut known: Chain,
        blocks: &[Logged],
        progress: impl Fn(u64, u64),
    ) -> Result<u64> {
        let (Some(first), Some(last)) = (blocks.first(), blocks.last()) else { return Ok(0) };
        let start = known.head().map_or(first.header.number, |head| head.number + Blocks(1));
        let (total, mut read, findings) = (last.header.number.since(start).0 + 1, 0, &mut self.report.findings);
        for span in blocks.chunk_by(|a, b| a.validator == b.validator) {
            let logged: BTreeMap<_, _> = span.iter().map(|block| (block.header.number, block)).collect();
            let (chain, end) = (connect::<R>(archive, subnet, span[0].validator), span[span.len() - 1].header.number);
            let finalized = chain.finalized(Block(0)).await?;
            if finalized < end {
                let beyond = logged.range(finalized + Blocks(1)..).next().map_or(0, |(_, block)| block.event);
                findings.push(Finding::at(
                    beyond,
                    end,
                    format!("the log goes on to block {end}, and the chain has finalized only {finalized}"),
                ));
            }
            let compare = async |header: Header, changes: Vec<Change>| {
                read += 1;
                progress(read, total);
                // A block that was left out would have come just before the next that was not.
                if let Some((_, next)) = logged.range(header.number..).next().filter(|_| findings.len() < MAX_FINDINGS)
                {
                    findings.extend(
                        differences(next, header, &changes)
                            .map(|problem| Finding::at(next.event, header.number, problem)),
                    );
                }
                Ok(())
            };
            chain.follow(&mut known, start..=end, compare).await?;
        }
        Ok(read)
    }

    /// The log cannot hide an anchor that came after its own last block, or invent the chain's head.
    async fn check_the_present<R: Rulebook>(
        &mut self,
        archive: &Archive,
        subnet: Subnet,
        state: &State<R>,
    ) -> Result<()> {
        let (role, origin) = (state.role(), self.history.attested().identity.origin().to_owned());
        let chain = connect::<R>(archive, subnet, role.validator);
        let (claimed, finalized) = (state.chain().caught_up_at(), chain.finalized(Block(0)).await?);
        if !state.chain().is_caught_up() && claimed > finalized + ARCHIVE_LAG {
            self.find(format!(
                "the log says that the chain is at block {claimed}, and it has finalized only {finalized}"
            ));
        }
        let fields = chain.own_commitment().await?;
        let Some(anchor) =
            Anchor::parse(&fields).filter(|anchor| anchor.origin == origin || (role.anchors && !role.shadow))
        else {
            return Ok(());
        };
        match standings(self.history.source(), &[Checkpoint { size: anchor.size, root: anchor.root }])?.remove(0) {
            Standing::Extended => self.report.counts.checkpoints += 1,
            Standing::Ahead if anchor.origin == origin => {
                self.report.not_checked.push(format!(
                    "the validator's anchor on chain, which is at {} events and so ahead of this copy",
                    anchor.size
                ));
            }
            _ => self.find(format!("the validator's anchor on chain is of another history: {anchor}")),
        }
        Ok(())
    }
}

fn connect<R: Rulebook>(archive: &Archive, subnet: Subnet, validator: Option<Hotkey>) -> Subtensor {
    let Subnet { genesis, netuid, mechanism, .. } = subnet;
    let (endpoints, hotkey) = (archive.endpoints.clone(), validator.unwrap_or(Hotkey([0; 32])));
    Subtensor::new(Settings {
        endpoints,
        deadline: DEADLINE,
        genesis: Some(genesis),
        netuid,
        mechanism,
        hotkey,
        watches_peers: R::WATCHES_PEERS,
    })
}

/// How the log differs from a block of the chain. `next` is the first logged block from there on.
fn differences(next: &Logged, header: Header, changes: &[Change]) -> impl Iterator<Item = String> {
    let is_logged = next.header.number == header.number;
    let recorded = if is_logged { next.changes.as_slice() } else { &[] };
    let left_out = changes
        .iter()
        .filter(|change| !recorded.contains(change))
        .map(|change| format!("the chain has {}, and the log leaves it out", describe(change)));
    let invented = recorded
        .iter()
        .filter(|change| !changes.contains(change))
        .map(|change| format!("the log has {}, and the chain does not", describe(change)));
    let mut problems: Vec<_> = left_out.chain(invented).collect();
    if problems.is_empty() && recorded != changes {
        problems.push("the log has the block's changes in another order, or one of them twice".into());
    }
    if is_logged && next.header != header {
        problems.push(format!("recorded {:?}, but the chain has {header:?}", next.header));
    }
    problems.into_iter()
}

fn describe(change: &Change) -> String {
    match change {
        Change::Committed { hotkey, fields } | Change::Revealed { hotkey, fields } => {
            format!("the commitment {:?} of {hotkey}", String::from_utf8_lossy(&fields.concat()))
        }
        Change::WeightsApplied(row) => format!("the validator's weights {row:?}"),
        other => format!("{other:?}"),
    }
}
