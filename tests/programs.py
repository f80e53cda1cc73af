"""Programs that use a step in ways that a replay could get wrong. Each returns what it computed.

A program is given a `Run`, and is run twice: with `run.wrap` doing nothing, and with it being `graphed`.
"""

import copy
import dataclasses
import itertools
import random
from functools import cache
from types import SimpleNamespace

import numpy as np
import torch
from torch import nn

import loader

# Those that must replay, and those that must run eagerly with a warning that matches.
REPLAYED, EAGER = [], {}
STRENGTH = 0.0


def replayed(program):
    REPLAYED.append(program)
    return program


def eager(warning):
    return lambda program: EAGER.setdefault(program, warning) and program


@cache
def _rows():
    values = np.random.default_rng(0).normal(size=(160, 4)).astype(np.float32)
    columns = {"x": values, "y": values.sum(1), "name": [f"row {i}" for i in range(160)]}
    return loader.Table(columns, label="y", keep="name")


class Run:
    def __init__(self, device, wrap):
        torch.manual_seed(0), random.seed(0), np.random.seed(0)
        self.device, self.wrap = device, wrap
        self.model = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1)).to(device)
        options = {"layout": "fixed", "device": device, "threads": 0}
        usual, other = (iter(loader.BatchLoader(_rows(), batch_size=size, **options)) for size in (8, 6))
        self.batches = [next(other if number % 3 == 2 else usual) for number in range(24)]

    def adam(self, rate=0.05, **options):
        return torch.optim.Adam(self.model.parameters(), rate, **{"capturable": True, **options})

    def sgd(self, rate=0.05, **options):
        return torch.optim.SGD(self.model.parameters(), rate, momentum=0.5, **options)

    def loss(self, batch):
        return (self.model(batch.features).squeeze(1) - batch.labels).square().mean()

    def backward(self, batch):
        loss = self.loss(batch)
        loss.backward()
        return loss.detach()

    def whole(self, optimizer, **zeroing):
        def step(batch):
            optimizer.zero_grad(**zeroing)
            loss = self.backward(batch)
            optimizer.step()
            return loss

        return step

    def epochs(self, step, between=lambda: None, count=2):
        results = []
        for _ in range(count):
            results += map(step, self.batches)
            between()
        return results


@replayed
def the_whole_step(run):
    optimizer = run.adam()
    return run.epochs(run.wrap(run.whole(optimizer), optimizer), count=1)


@replayed
def gradients_zeroed_in_place(run):
    return run.epochs(run.wrap(run.whole(run.sgd(), set_to_none=False)), count=1)


@replayed
def the_optimizer_outside(run):
    optimizer, step, gradients = run.adam(capturable=False), run.wrap(run.backward), []
    for batch in run.batches:
        optimizer.zero_grad()
        step(batch)
        gradients.append(run.model[0].weight.grad)
        optimizer.step()
    return gradients


@replayed
def accumulation_and_clipping_outside(run):
    optimizer, step, gradients = run.sgd(), run.wrap(run.backward), []
    for number, batch in enumerate(run.batches * 2):
        step(batch)
        if number % 4 == 3:
            nn.utils.clip_grad_norm_(run.model.parameters(), 1.0)
            gradients.append(run.model[0].weight.grad)
            optimizer.step()
            optimizer.zero_grad()
    return gradients


@replayed
def accumulation_by_two_steps(run):
    optimizer = run.adam()

    def update(batch):
        run.backward(batch)
        norm = nn.utils.clip_grad_norm_(run.model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        return norm

    steps = itertools.cycle([run.wrap(run.backward), run.wrap(update, optimizer)])
    return run.epochs(lambda batch: next(steps)(batch))


@replayed
def gradients_in_one_flat_buffer(run):
    parameters = list(run.model.parameters())
    flat = torch.zeros(sum(map(torch.numel, parameters)), device=run.device)
    for parameter, part in zip(parameters, flat.split(list(map(torch.numel, parameters))), strict=True):
        parameter.grad = part.view_as(parameter)

    def step(batch):
        flat.zero_()
        run.backward(batch)
        return flat.norm()

    return run.epochs(run.wrap(step), count=1)


@replayed
def the_optimizers_state_loaded(run):
    optimizer = run.adam()
    step = run.wrap(run.whole(optimizer), optimizer)
    run.epochs(step, count=1)
    saved, old = copy.deepcopy(optimizer.state_dict()), optimizer.state
    results = run.epochs(step, lambda: optimizer.load_state_dict(copy.deepcopy(saved)))
    return results, len(old)


@replayed
def weights_replaced_and_frozen(run):
    def change():
        run.model[0].weight.data = run.model[0].weight.data * 2
        run.model[2].requires_grad_(False)

    return run.epochs(run.wrap(run.whole(run.sgd())), change)


@replayed
def autocast_around_each_validation_pass(run):
    score, results = run.wrap(torch.no_grad()(run.loss)), []
    for enabled in (True, True, False):
        with torch.autocast(run.device.type, torch.bfloat16, enabled):
            results += map(score, run.batches)
        with torch.no_grad():
            run.model[0].weight.mul_(-2)
    return results


@replayed
def inference_mode_and_then_gradients(run):
    step = run.wrap(run.loss)
    with torch.inference_mode():
        results = run.epochs(step, count=1)
    return results, [loss.detach() for loss in run.epochs(step, count=1)]


@dataclasses.dataclass(frozen=True, slots=True)
class Result:
    ids: torch.Tensor
    more: dict


@replayed
def a_dataclass_as_the_result(run):
    step = run.wrap(lambda batch: Result(batch.ids, {"sum": [batch.features.sum()]}))
    return [(result.ids, result.more) for result in run.epochs(step, count=1)]


@replayed
def a_batch_as_the_result(run):
    results = run.epochs(run.wrap(lambda batch: batch), count=1)
    return [(batch.ids, [int(name[4:]) for name in batch.columns["name"]]) for batch in results]


@replayed
def a_batch_changed_in_place(run):
    run.epochs(run.wrap(lambda batch: batch.features.mul_(2).sum()), count=1)
    return [batch.features for batch in run.batches]


@replayed
def a_float_field_and_nested_tensors(run):
    def change():
        for batch in run.batches:
            batch.scale, batch.nested = getattr(batch, "scale", 1.0) / 2, {"pair": [batch.ids + 1]}

    change()
    return run.epochs(run.wrap(lambda batch: batch.nested["pair"][0] * batch.scale), change)


@replayed
def a_scaler_in_the_step(run):
    scaler = loader.Scaler([1, 2, 3, 4], [2, 3, 4, 5])
    step = run.wrap(lambda batch: scaler.inverse_transform(scaler.transform(batch.features) + 1))
    return run.epochs(step, count=1)


@replayed
def train_and_eval_with_batch_norm_and_dropout(run):
    run.model[1] = nn.Sequential(nn.BatchNorm1d(8), nn.Dropout(0.3)).to(run.device)
    step = run.wrap(run.whole(run.sgd()))
    return run.epochs(step, lambda: run.model.train(not run.model.training), count=3)


@replayed
def a_dropout_rate_that_changes(run):
    run.model[1] = nn.Dropout(0.0)
    return run.epochs(run.wrap(run.backward), lambda: setattr(run.model[1], "p", 1.0))


@replayed
def a_float_rate_that_changes_each_epoch(run):
    optimizer = run.sgd()
    schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.1)
    return run.epochs(run.wrap(run.whole(optimizer)), schedule.step)


@replayed
def a_tensor_rate_that_changes_each_step(run):
    optimizer = run.sgd(torch.tensor(0.05, device=run.device), fused=True)
    schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)
    step = run.wrap(run.whole(optimizer), optimizer)
    return run.epochs(lambda batch: (step(batch), schedule.step())[0], count=1)


@replayed
def a_grad_scaler(run):
    optimizer, scaler = run.adam(fused=True), torch.GradScaler(run.device.type, 2.0**127, 2.0, 2.0**-40, 5)

    def step(batch):
        optimizer.zero_grad()
        scaler.scale(run.loss(batch)).backward()
        scaler.step(optimizer)
        scaler.update()

    run.epochs(run.wrap(step, optimizer), count=1)
    return scaler.get_scale()


@replayed
def numbers_in_a_global_a_closure_and_a_setting(run):
    global STRENGTH
    STRENGTH, shift, settings = 1.0, 0, SimpleNamespace(loss={"power": 1})

    def changes():
        global STRENGTH
        nonlocal shift
        yield (STRENGTH := 3.0)
        yield (shift := 2)
        yield settings.loss.update(power=2)
        yield

    def powered(values, options):
        return values ** options.loss["power"]

    step = run.wrap(lambda batch: powered(batch.features, settings) * STRENGTH + shift)
    return run.epochs(step, changes().__next__, count=4)


@replayed
def a_key_and_a_type_that_change_under_equal_values(run):
    weights, factor = {"ids": 2}, [1]
    changes = iter([lambda: weights.update(mask=weights.pop("ids")), lambda: factor.__setitem__(0, 1.0)])
    step = run.wrap(lambda batch: batch.ids * weights.get("ids", 3) * factor[0])
    return run.epochs(step, lambda: next(changes, list)(), count=3)


@replayed
def unsigned_columns(run):
    for batch in run.batches:
        batch.columns["event"] = batch.ids.to(torch.uint64)
    return run.epochs(run.wrap(lambda batch: batch.columns["event"].to(torch.int64)), count=1)


@replayed
def a_trainer_that_counts_outside_the_step(run):
    class Trainer:
        def __init__(self):
            self.optimizer, self.count, self.labels = run.sgd(), 0, []
            self.graphed = run.wrap(self.work)

        def work(self, batch):
            self.optimizer.zero_grad()
            run.backward(batch)
            self.optimizer.step()

        def step(self, batch):
            self.count += 1
            self.labels.append(batch.labels)
            self.graphed(batch)

    run.epochs(Trainer().step, count=1)


@replayed
def a_hidden_tensor_replaced(run):
    holder = SimpleNamespace(shift=torch.ones(4, device=run.device))
    step = run.wrap(lambda batch: batch.features + vars(holder)["shift"])
    return run.epochs(step, lambda: setattr(holder, "shift", holder.shift + 1))


@replayed
def a_total_added_to_in_place(run):
    total = torch.zeros((), device=run.device)
    run.epochs(run.wrap(lambda batch: total.add_(batch.features.sum())), count=1)
    return total


@eager("changes `count`")
def accumulation_by_a_counter(run):
    optimizer, count = run.sgd(), 0

    def step(batch):
        nonlocal count
        run.backward(batch)
        count += 1
        if count % 10 == 0:
            optimizer.step()
            optimizer.zero_grad()

    run.epochs(run.wrap(step, optimizer), count=1)


@eager("changes `schedule")
def a_scheduler_in_the_step(run):
    optimizer = run.sgd()
    whole, schedule = run.whole(optimizer), torch.optim.lr_scheduler.StepLR(optimizer, 12)
    return run.epochs(run.wrap(lambda batch: (whole(batch), schedule.step())[0]), count=1)


@eager("changes `losses`")
def a_list_that_the_step_appends_to(run):
    losses = []
    run.epochs(run.wrap(lambda batch: losses.append(run.backward(batch))), count=1)
    return losses


@eager(r"keeps a tensor that it made \(add\)")
def a_hidden_total_that_is_rebound(run):
    holder = SimpleNamespace(total=torch.zeros((), device=run.device))
    step = run.wrap(lambda batch: vars(holder).update(total=vars(holder)["total"] + batch.features.sum()))
    run.epochs(step, count=1)
    return holder.total


@eager(r"not do the same each time: see mul\(")
def a_hidden_counter(run):
    holder = SimpleNamespace(numbers=itertools.count())
    return run.epochs(run.wrap(lambda batch: batch.features * next(vars(holder)["numbers"])), count=1)


@eager("changes `random.random`")
def a_rare_branch_by_pythons_generator(run):
    return run.epochs(run.wrap(lambda batch: batch.ids * (random.random() < 0.2)), count=1)


@eager("changes `np.random.rand`")
def a_rare_branch_by_numpys_generator(run):
    return run.epochs(run.wrap(lambda batch: batch.ids * bool(np.random.rand() < 0.2)), count=1)


@eager("holds a SimpleNamespace")
def a_result_that_cannot_be_copied(run):
    return [result.ids for result in run.epochs(run.wrap(lambda b: SimpleNamespace(ids=b.ids)), count=1)]


@eager("`batch.scale` keeps changing")
def a_float_field_that_never_recurs(run):
    step, results = run.wrap(lambda batch: batch.features * batch.scale), []
    for number, batch in enumerate(run.batches * 6):
        batch.scale = number / 7
        results.append(step(batch))
    return results
