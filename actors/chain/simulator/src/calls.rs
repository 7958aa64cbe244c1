//! The chain's rules for commitments and weights.

use regnal_chain::{
    Field, commitment_call,
    items::{Item, commitments, subtensor},
};
use regnal_events::Hotkey;
use subxt::ext::codec::{Compact, Decode, DecodeAll, Encode};

use crate::{Ledger, NETUID, beacon, ledger::account};

type Outcome = Result<(), &'static str>;
/// Who, when, the ciphertext and its round.
type Commit = ([u8; 32], u64, Vec<u8>, u64);

const SET_COMMITMENT: [u8; 2] = [18, 0];
const SET_WEIGHTS: [u8; 2] = [7, 0];
const SERVE_AXON: [u8; 2] = [7, 4];
const COMMIT_WEIGHTS: [u8; 2] = [7, 113];
const SEALED: u8 = 134;

fn check(holds: bool, error: &'static str) -> Outcome {
    if holds { Ok(()) } else { Err(error) }
}

/// The first bytes and payloads of a commitment's fields.
fn fields(mut info: &[u8]) -> Option<Vec<(u8, Vec<u8>, u64)>> {
    let input = &mut info;
    let Compact(count) = Compact::<u32>::decode(input).ok()?;
    let field = |_| {
        let kind = u8::decode(input).ok()?;
        let payload = match kind {
            0 | 135 => Vec::new(),
            1..=133 => input.split_off(..if kind < 130 { usize::from(kind) - 1 } else { 32 })?.into(),
            _ => Vec::decode(input).ok()?,
        };
        Some((kind, payload, if kind == SEALED { u64::decode(input).ok()? } else { 0 }))
    };
    (0..count).map(field).collect()
}

impl Ledger {
    pub fn use_timelock(&mut self, is_enabled: bool) {
        self.set(&subtensor("CommitRevealWeightsEnabled").at(NETUID), is_enabled);
    }

    pub fn weights(&self, hotkey: Hotkey) -> Vec<(u16, u16)> {
        self.uid(hotkey).and_then(|uid| self.get(&subtensor("Weights").at(NETUID).at(uid))).unwrap_or_default()
    }

    /// Commits with no transaction, as a call nested in a batch or a proxy call would.
    pub fn commit(&mut self, hotkey: Hotkey, fields: &[Field]) {
        let call = self.code.runtime.call_bytes(&commitment_call(NETUID, fields)).expect("the fields fit");
        self.dispatch(hotkey, &call).expect("the chain takes the commitment");
    }

    /// Sets weights with no transaction, as another program with the hotkey might.
    pub fn set_weights(&mut self, hotkey: Hotkey, row: &[(u16, u16)]) {
        let (uids, values) = row.iter().copied().unzip();
        self.apply_weights(hotkey, uids, values, u64::MAX).expect("the chain takes the row");
        self.touch(self.uid(hotkey).expect("it is registered"));
    }

    /// The pool makes a few of the checks itself.
    pub(crate) fn custom_refusal(&self, signer: Hotkey, call: &[u8]) -> Option<u8> {
        let is_weights = call.starts_with(&SET_WEIGHTS) || call.starts_with(&COMMIT_WEIGHTS);
        match self.uid(signer) {
            None => Some(19),
            Some(uid) if is_weights && self.is_too_fast(uid) => Some(6),
            Some(_) => None,
        }
    }

    fn is_too_fast(&self, uid: u16) -> bool {
        let last = self.last_updates()[usize::from(uid)];
        last > 0 && self.number() - last < self.subnet("WeightsSetRateLimit")
    }

    pub(crate) fn dispatch(&mut self, signer: Hotkey, call: &[u8]) -> Outcome {
        let input = &mut &*call;
        let (index, netuid) = <([u8; 2], u16)>::decode(input).expect("a call begins with its netuid");
        assert_eq!(netuid, NETUID, "the simulator has one subnet");
        if index == SET_COMMITMENT {
            return self.set_commitment(signer, input);
        }
        let uid = self.uid(signer).ok_or("HotKeyNotRegisteredInSubNet")?;
        let is_timelocked = self.get(&subtensor("CommitRevealWeightsEnabled").at(NETUID)) == Some(true);
        match index {
            SERVE_AXON => {
                let (_, ip, port, ip_type, _) =
                    <(u32, u128, u16, u8, [u8; 3])>::decode_all(input).expect("the arguments are sound");
                let fields = vec![("ip", ip.into()), ("port", port.into()), ("ip_type", ip_type.into())];
                self.set_fields(&subtensor("Axons").at(NETUID).of(signer), fields);
                self.emit("SubtensorModule", "AxonServed", vec![NETUID.into(), account(signer)]);
                return Ok(());
            }
            SET_WEIGHTS => {
                let (uids, values, version_key) = DecodeAll::decode_all(input).expect("the arguments are sound");
                check(!is_timelocked, "CommitRevealEnabled")?;
                check(!self.is_too_fast(uid), "SettingWeightsTooFast")?;
                self.apply_weights(signer, uids, values, version_key)?;
            }
            COMMIT_WEIGHTS => {
                let (commit, round, version) =
                    <(Vec<u8>, u64, u16)>::decode_all(input).expect("the arguments are sound");
                check(is_timelocked, "CommitRevealDisabled")?;
                check(
                    Some(version) == self.get(&subtensor("CommitRevealWeightsVersion")),
                    "IncorrectCommitRevealVersion",
                )?;
                check(!self.is_too_fast(uid), "CommittingWeightsTooFast")?;
                check(round >= self.round(), "InvalidRevealRound")?;
                let queue = subtensor("TimelockedWeightCommits").at(NETUID).at(self.subnet("SubnetEpochIndex"));
                let mut commits: Vec<Commit> = self.get(&queue).unwrap_or_default();
                check(commits.iter().filter(|commit| commit.0 == signer.0).count() < 10, "TooManyUnrevealedCommits")?;
                commits.push((signer.0, self.number(), commit, round));
                self.set(&queue, commits);
                self.emit("SubtensorModule", "TimelockedWeightsCommitted", vec![account(signer), NETUID.into()]);
            }
            _ => panic!("the simulator does not know the call {index:?}"),
        }
        self.touch(uid);
        Ok(())
    }

    fn apply_weights(&mut self, signer: Hotkey, uids: Vec<u16>, values: Vec<u16>, version_key: u64) -> Outcome {
        let uid = self.uid(signer).ok_or("HotKeyNotRegisteredInSubNet")?;
        let (neuron, count) = (&self.neurons[usize::from(uid)], self.neurons.len());
        check(uids.len() == values.len(), "WeightVecNotEqualSize")?;
        check(Some(neuron.stake) >= self.get(&subtensor("StakeThreshold")), "NotEnoughStakeToSetWeights")?;
        check(version_key >= self.subnet("WeightsVersionKey"), "IncorrectWeightVersionKey")?;
        check(neuron.has_permit, "NeuronNoValidatorPermit")?;
        check(uids.iter().enumerate().all(|(index, uid)| !uids[..index].contains(uid)), "DuplicateUids")?;
        check(uids.iter().all(|uid| usize::from(*uid) < count), "UidVecContainInvalidOne")?;
        check(uids.len() >= count.min(self.subnet("MinAllowedWeights") as usize), "WeightVecLengthIsLow")?;
        let largest = f64::from(values.iter().copied().max().unwrap_or(1));
        let scaled = values.into_iter().map(|value| (f64::from(value) / largest * 65535.0).round() as u16);
        self.set(&subtensor("Weights").at(NETUID).at(uid), uids.into_iter().zip(scaled).collect::<Vec<_>>());
        self.emit("SubtensorModule", "WeightsSet", vec![NETUID.into(), uid.into()]);
        Ok(())
    }

    fn round(&self) -> u64 {
        self.get(&Item::new("Drand", "LastStoredRound")).unwrap_or_default()
    }

    /// A row that is late or bad vanishes with no event.
    pub(crate) fn reveal_weights(&mut self) {
        let Some(epoch) = self.subnet("SubnetEpochIndex").checked_sub(self.subnet("RevealPeriodEpochs")) else {
            return;
        };
        let (queue, round) = (subtensor("TimelockedWeightCommits").at(NETUID).at(epoch), self.round());
        let (ripe, waiting): (Vec<Commit>, _) =
            self.get::<Vec<Commit>>(&queue).into_iter().flatten().partition(|commit| commit.3 <= round);
        if !ripe.is_empty() {
            self.set(&queue, waiting);
        }
        for (who, _, ciphertext, round) in ripe {
            let plaintext = beacon::open(&ciphertext, &beacon::signature(round)).unwrap_or_default();
            if let Ok((hotkey, uids, values, version_key)) = <(Vec<u8>, _, _, _)>::decode_all(&mut plaintext.as_slice())
                && hotkey == who
                && self.apply_weights(Hotkey(who), uids, values, version_key).is_ok()
            {
                self.emit("SubtensorModule", "TimelockedWeightsRevealed", vec![NETUID.into(), account(Hotkey(who))]);
            }
        }
    }

    fn set_commitment(&mut self, who: Hotkey, info: &[u8]) -> Outcome {
        let fields = fields(info).expect("the fields are sound");
        check(self.uid(who).is_some(), "AccountNotAllowedCommit")?;
        check(fields.len() <= 3, "TooManyFieldsInCommitmentInfo")?;
        let (usage, epoch) = (commitments("UsedSpaceOf").at(NETUID).of(who), self.subnet("SubnetEpochIndex"));
        let before = self.get::<(u64, u64)>(&usage).filter(|(of, _)| *of == epoch).map_or(0, |(_, used)| used);
        let used = before + fields.iter().map(|(_, payload, _)| payload.len() as u64).sum::<u64>().max(100);
        check(Some(used) <= self.get(&commitments("MaxSpace")), "SpaceLimitExceeded")?;
        self.put(&usage, Some((epoch, used).encode()));
        self.put(
            &commitments("CommitmentOf").at(NETUID).of(who),
            Some([&(0_u64, self.number() as u32).encode(), info].concat()),
        );
        self.sealed.retain(|(other, ..)| *other != who);
        match fields.into_iter().find(|(kind, ..)| *kind == SEALED) {
            Some((_, ciphertext, round)) => {
                self.sealed.push((who, ciphertext, round));
                self.emit("Commitments", "TimelockCommitment", vec![NETUID.into(), account(who), round.into()]);
            }
            None => self.emit("Commitments", "Commitment", vec![NETUID.into(), account(who)]),
        }
        Ok(())
    }

    pub(crate) fn reveal_commitments(&mut self) {
        let now = self.round();
        for (who, ciphertext, round) in self.sealed.extract_if(.., |(.., round)| *round <= now).collect::<Vec<_>>() {
            let Some(plaintext) = beacon::open(&ciphertext, &beacon::signature(round)) else {
                self.emit("Commitments", "CommitmentRevealFailed", vec![NETUID.into(), account(who), round.into()]);
                continue;
            };
            let item = commitments("RevealedCommitments").at(NETUID).of(who);
            let mut revealed: Vec<(Vec<u8>, u64)> = self.get(&item).unwrap_or_default();
            revealed.push((plaintext, self.number()));
            self.set(&item, revealed);
            self.put(&commitments("CommitmentOf").at(NETUID).of(who), None);
            self.emit("Commitments", "CommitmentRevealed", vec![NETUID.into(), account(who)]);
        }
    }
}
