"""A step that is redone asks for the news again."""

import signal

import torch

from motley._gang import Gang
from motley._orders import Orders


def test_what_was_heard_is_kept_until_it_is_agreed_and_then_given_once(tmp_path):
    mailbox = tmp_path / "mailbox"
    orders = Orders(Gang(0, 1, torch.device("cpu")), mailbox)
    with orders.listening():
        mailbox.write_text('{"order": "shares"}\n')
        signal.raise_signal(signal.SIGUSR1)
        orders.news(save=False)
        orders.exchange()
        assert orders.take("shares") and orders.take("save")
        orders.exchange()
        assert not orders.take("shares") and not orders.take("save")
