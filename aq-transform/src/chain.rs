//! A compiled pipeline: the check of its types, and a batch's way through its parts.

use std::sync::Arc;

use aq_core::ext::only;
use aq_core::transform::Transform;
use aq_core::{BodyKind, Error, Limits, Message, Result};
use async_trait::async_trait;

use crate::stage::{KINDS, Local, Stage, check_size, refusal};
use crate::{failure, function};

pub(crate) enum Action {
    Local(Box<dyn Local>),
    /// A function in Rust or in the database.
    Call(Arc<dyn Transform>),
}

impl Action {
    fn takes(&self, kind: BodyKind) -> bool {
        match self {
            Self::Local(step) => step.takes(kind),
            Self::Call(function) => function.takes(kind),
        }
    }

    fn gives(&self, kind: Option<BodyKind>) -> Option<BodyKind> {
        match self {
            Self::Local(step) => step.gives(kind),
            Self::Call(function) => function.gives(kind),
        }
    }
}

enum Part {
    Stage(Stage),
    Call(String, Arc<dyn Transform>),
}

/// A kind of body that gets through, with the kind that it becomes if that is known.
type Flow = (BodyKind, Option<BodyKind>);

pub(crate) struct Chain {
    parts: Vec<Part>,
    flows: Vec<Flow>,
    target: Option<BodyKind>,
    limits: Limits,
}

impl Chain {
    pub(crate) fn new(
        source: Option<BodyKind>,
        steps: Vec<(String, Action)>,
        target: Option<BodyKind>,
        limits: &Limits,
    ) -> Result<Self> {
        let flows = trace(source, &steps, target)?;
        let (mut parts, mut locals) = (Vec::new(), Vec::new());
        let stage = |locals: Vec<_>| (!locals.is_empty()).then(|| Stage::new(locals, limits));
        for (label, action) in steps {
            match action {
                Action::Local(step) => locals.push((Some(label), step)),
                Action::Call(function) => {
                    parts.extend(stage(std::mem::take(&mut locals)).map(Part::Stage));
                    parts.push(Part::Call(label, function));
                }
            }
        }
        parts.extend(stage(locals).map(Part::Stage));
        Ok(Self { parts, flows, target, limits: limits.clone() })
    }

    async fn run(&self, part: &Part, messages: Vec<Message>) -> Result<Vec<Result<Message>>> {
        let (label, function) = match part {
            Part::Stage(stage) => return stage.apply_all(messages).await,
            Part::Call(label, function) => (label, function),
        };
        let count = messages.len();
        let calling =
            function::TIME.scope(self.limits.transform_time, function.apply_all(messages));
        let results = calling.await.map_err(|error| error.context(label))?;
        if results.len() != count {
            return Err(failure(format!("{label} gave {} results for {count}", results.len())));
        }
        let check = |result: Result<Message>| {
            let sized = result.and_then(|message| check_size(message, self.limits.transform_bytes));
            sized.map_err(|error| error.context(label))
        };
        Ok(results.into_iter().map(check).collect())
    }

    fn check_target(&self, message: Message) -> Result<Message> {
        let kind = message.body().kind();
        match self.target.filter(|target| *target != kind) {
            Some(target) => {
                Err(failure(format!("it gave a {kind} body, but its target is {target}")))
            }
            None => Ok(message),
        }
    }
}

/// Follows every kind of body through the steps, and fails where none is left.
fn trace(
    source: Option<BodyKind>,
    steps: &[(String, Action)],
    target: Option<BodyKind>,
) -> Result<Vec<Flow>> {
    let sources = source.map_or(KINDS.to_vec(), |kind| vec![kind]);
    let mut flows: Vec<Flow> = sources.into_iter().map(|kind| (kind, Some(kind))).collect();
    let an_arrival = |flows: &[Flow]| flows.iter().find_map(|(_, kind)| *kind).unwrap_or_default();
    for (label, step) in steps {
        let arrival = an_arrival(&flows);
        flows.retain(|(_, kind)| kind.is_none_or(|kind| step.takes(kind)));
        if flows.is_empty() {
            return Err(Error::invalid(refusal(|kind| step.takes(kind), arrival)).context(label));
        }
        flows.iter_mut().for_each(|(_, kind)| *kind = step.gives(*kind));
    }
    if let Some(target) = target {
        let arrival = an_arrival(&flows);
        flows.retain(|(_, kind)| kind.is_none_or(|kind| kind == target));
        if flows.is_empty() {
            return Err(Error::invalid(format!(
                "the last step gives {arrival}, but the target is {target}"
            )));
        }
        flows.iter_mut().for_each(|(_, kind)| *kind = Some(target));
    }
    Ok(flows)
}

#[async_trait]
impl Transform for Chain {
    async fn apply(&self, message: Message) -> Result<Message> {
        only(self.apply_all(vec![message]).await?)
    }

    async fn apply_all(&self, messages: Vec<Message>) -> Result<Vec<Result<Message>>> {
        let Some((first, rest)) = self.parts.split_first() else { return Ok(Vec::new()) };
        let mut results = self.run(first, messages).await?;
        for part in rest {
            let going_on = results.iter_mut().flatten().map(std::mem::take).collect();
            let next = self.run(part, going_on).await?;
            let slots = results.iter_mut().filter(|result| result.is_ok());
            slots.zip(next).for_each(|(slot, result)| *slot = result);
        }
        Ok(results.into_iter().map(|result| self.check_target(result?)).collect())
    }

    fn takes(&self, source: BodyKind) -> bool {
        self.flows.iter().any(|(kind, _)| *kind == source)
    }

    fn gives(&self, source: Option<BodyKind>) -> Option<BodyKind> {
        let flows = self.flows.iter().filter(|(kind, _)| source.is_none_or(|it| it == *kind));
        let mut targets = flows.map(|(_, target)| *target);
        let first = targets.next()?;
        first.filter(|_| targets.all(|target| target == first))
    }
}
