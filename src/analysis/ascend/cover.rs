//! Picks the few schedules that together are good at all sampled sizes, and the limits by which the host tells them
//! apart. It knows only numbers: what each schedule loses at each sample, and each sample's measures.
//!
//! The host takes the first rule that holds and whose schedule is legal. The list is built from its end: each step puts
//! in front the rule that gains most. Sizes that are then still left to the last resort may get rules just before it.

const MOST_LIMITS: usize = 4;
/// What a rule must gain, as the mean over all samples.
const LEAST_GAIN: f64 = 0.008;
/// One sample in so many may be too large for a schedule that is otherwise general, as for positions of 32 bits.
const RARE: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Limit {
    AtMost { measure: usize, value: i64 },
    AtLeast { measure: usize, value: i64 },
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Rule {
    pub schedule: usize,
    pub limits: Vec<Limit>,
}

pub(super) struct Table {
    /// By schedule and sample; `None` where the schedule is not legal. The first is the last resort.
    losses: Vec<Vec<Option<f64>>>,
    /// By measure and sample.
    measures: Vec<Vec<i64>>,
    /// For each measure, the samples from its least value to its greatest.
    orders: Vec<Vec<usize>>,
    /// With the last resort. Each is a copy of the kernel's code.
    most_rules: usize,
}

impl Table {
    pub fn new(losses: Vec<Vec<Option<f64>>>, measures: Vec<Vec<i64>>, most_rules: usize) -> Self {
        let order = |values: &Vec<i64>| {
            let mut samples: Vec<usize> = (0..values.len()).collect();
            samples.sort_by_key(|&sample| values[sample]);
            samples
        };
        Self { losses, orders: measures.iter().map(order).collect(), measures, most_rules }
    }

    /// The rules in the order in which they are tried.
    pub fn rules(&self) -> Vec<Rule> {
        let least_gain = LEAST_GAIN * self.losses[0].len() as f64;
        let mut rules = self.base();
        let base = rules.len();
        while rules.len() < self.most_rules {
            let now: Vec<Option<f64>> = self.losses_under(&rules).into_iter().map(Some).collect();
            let unused = (0..self.losses.len()).filter(|&schedule| rules.iter().all(|rule| rule.schedule != schedule));
            let best = unused.map(|schedule| self.best_rule(schedule, &now)).max_by(|a, b| a.1.total_cmp(&b.1));
            let Some((rule, _)) = best.filter(|(_, gain)| *gain > least_gain) else { break };
            rules.insert(0, rule);
            self.drop_needless(&mut rules, base, least_gain / 2.0);
        }
        self.fill_gaps(&mut rules, base, least_gain);
        self.refit(&mut rules);
        rules
    }

    /// Gives each rule the limits that suit it best between the others, which were not all there when it was made.
    pub fn refit(&self, rules: &mut [Rule]) {
        let total = |rules: &[Rule]| self.losses_under(rules).iter().sum::<f64>();
        let mut least = total(rules);
        for at in (0..rules.len() - self.base().len().min(rules.len())).rev() {
            let (rule, _) = self.best_rule(rules[at].schedule, &self.left_to(&rules[..at], &rules[at + 1..]));
            let before = std::mem::replace(&mut rules[at], rule);
            match total(rules) {
                less if less < least => least = less,
                _ => rules[at] = before,
            }
        }
    }

    /// The losses under the `later` rules, at the samples that the `earlier` ones do not serve.
    fn left_to(&self, earlier: &[Rule], later: &[Rule]) -> Vec<Option<f64>> {
        let left = |sample: usize| match self.loss_under(earlier, sample) {
            Some(_) => None,
            None => self.loss_under(later, sample),
        };
        (0..self.losses[0].len()).map(left).collect()
    }

    /// A rule in front needs limits that keep it from the sizes of the others, and those can leave sizes to the last
    /// `base` rules. A rule just before these takes nothing from the others.
    fn fill_gaps(&self, rules: &mut Vec<Rule>, base: usize, least_gain: f64) {
        while rules.len() < self.most_rules {
            let front = rules.len() - base;
            let now = self.left_to(&rules[..front], &rules[front..]);
            let candidates = (0..self.losses.len()).map(|schedule| self.best_rule(schedule, &now));
            let best = candidates.max_by(|a, b| a.1.total_cmp(&b.1));
            let Some((rule, _)) = best.filter(|(_, gain)| *gain > least_gain) else { break };
            rules.insert(front, rule);
        }
    }

    /// The last resort, and before it the best schedule that is legal at nearly every sample. That one gets no limits,
    /// since they would leave to the last resort whatever sizes lie beyond the samples.
    fn base(&self) -> Vec<Rule> {
        let total = |schedule: usize| {
            let own = &self.losses[schedule];
            let is_broad = own.iter().filter(|loss| loss.is_none()).count() <= own.len() / RARE;
            let losses = own.iter().zip(&self.losses[0]).map(|(own, last)| own.or(*last));
            Some((schedule, losses.sum::<Option<f64>>()?)).filter(|_| is_broad)
        };
        let best = (0..self.losses.len()).filter_map(total).min_by(|a, b| a.1.total_cmp(&b.1));
        let schedules = best.map(|(schedule, _)| schedule).filter(|&schedule| schedule > 0).into_iter().chain([0]);
        schedules.map(|schedule| Rule { schedule, limits: Vec::new() }).collect()
    }

    /// A new rule may take over all that an earlier one was there for. The last `base` rules stay.
    fn drop_needless(&self, rules: &mut Vec<Rule>, base: usize, least_gain: f64) {
        let total = |rules: &[Rule]| self.losses_under(rules).iter().sum::<f64>();
        let with_all = total(rules);
        for at in (1..rules.len() - base).rev() {
            let rule = rules.remove(at);
            if total(rules) > with_all + least_gain {
                rules.insert(at, rule);
            }
        }
    }

    fn holds(&self, limit: Limit, sample: usize) -> bool {
        match limit {
            Limit::AtMost { measure, value } => self.measures[measure][sample] <= value,
            Limit::AtLeast { measure, value } => self.measures[measure][sample] >= value,
        }
    }

    fn losses_under(&self, rules: &[Rule]) -> Vec<f64> {
        (0..self.losses[0].len()).map(|sample| self.loss_under(rules, sample).unwrap_or(0.0)).collect()
    }

    /// `None` if none of the rules serves the sample.
    fn loss_under(&self, rules: &[Rule], sample: usize) -> Option<f64> {
        let mut holding = rules.iter().filter(|rule| rule.limits.iter().all(|&limit| self.holds(limit, sample)));
        holding.find_map(|rule| self.losses[rule.schedule][sample])
    }

    /// Narrows a rule for `schedule`, one limit at a time, to where it beats the losses of `now`. Also gives its gain.
    /// `now` is `None` at the samples that the rule never sees.
    fn best_rule(&self, schedule: usize, now: &[Option<f64>]) -> (Rule, f64) {
        let gain = |(&own, &now): (&Option<f64>, &Option<f64>)| Some(now? - own?);
        let mut gains: Vec<Option<f64>> = self.losses[schedule].iter().zip(now).map(gain).collect();
        let mut limits: Vec<Limit> = Vec::new();
        while limits.len() < MOST_LIMITS {
            let cuts = (0..self.measures.len()).filter_map(|measure| self.best_cut(measure, &gains));
            let Some((limit, _)) = cuts.reduce(|best, other| if other.1 > best.1 { other } else { best }) else {
                break;
            };
            for (sample, gain) in gains.iter_mut().enumerate() {
                *gain = gain.filter(|_| self.holds(limit, sample));
            }
            limits.push(limit);
        }
        (Rule { schedule, limits }, gains.iter().flatten().sum())
    }

    /// The limit on one measure that sheds the most loss, with how much that is.
    fn best_cut(&self, measure: usize, gains: &[Option<f64>]) -> Option<(Limit, f64)> {
        /// A limit that sheds less than this owes more to the sample than to the schedule, and may cut off other sizes.
        const NOISE: f64 = 0.25;
        let values = &self.measures[measure];
        let served: Vec<(usize, f64)> = self.orders[measure].iter().filter_map(|&at| Some((at, gains[at]?))).collect();
        let total: f64 = served.iter().map(|(_, gain)| gain).sum();
        let mut below = 0.0;
        let mut best = None;
        let mut most_shed = NOISE;
        for pair in served.windows(2) {
            below += pair[0].1;
            let low = values[pair[0].0];
            let high = values[pair[1].0];
            let shed = (-below).max(below - total);
            if low == high || shed <= most_shed {
                continue;
            }
            let value = round_between(low, high);
            let sheds_below = -below > below - total;
            let limit = if sheds_below {
                Limit::AtLeast { measure, value: value + 1 }
            } else {
                Limit::AtMost { measure, value }
            };
            best = Some((limit, shed));
            most_shed = shed;
        }
        best
    }
}

/// A round number in `low..high`, near the middle of their logarithms.
fn round_between(low: i64, high: i64) -> i64 {
    let middle = (low.max(1) as f64 * high as f64).sqrt();
    let rounded = |digits: i32| {
        let unit = (middle.log2().floor() - f64::from(digits)).exp2().max(1.0);
        ((middle / unit).round() * unit) as i64
    };
    (1..8).map(rounded).find(|value| (low..high).contains(value)).unwrap_or(low)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::cost::loss;

    #[test]
    fn each_size_gets_its_best_schedule_and_a_twin_is_left_out() {
        let sizes: Vec<i64> = (0..12).map(|power| 1 << power).collect();
        let losing = |ratio: fn(i64) -> Option<f64>| sizes.iter().map(|&size| ratio(size).map(loss)).collect();
        let losses = vec![
            losing(|_| Some(3.0)),
            losing(|size| Some(if size <= 8 { 1.0 } else { 9.0 })),
            losing(|size| (size <= 512).then_some(if size <= 8 { 2.0 } else { 1.0 })),
            losing(|size| (size <= 512).then_some(if size <= 8 { 2.0 } else { 1.01 })),
        ];
        let rules = Table::new(losses, vec![sizes], 10).rules();
        let small = Rule { schedule: 1, limits: vec![Limit::AtMost { measure: 0, value: 12 }] };
        let plain = |schedule| Rule { schedule, limits: Vec::new() };
        assert_eq!(rules, [small, plain(2), plain(0)]);
    }
}
