import asyncio
from contextlib import asynccontextmanager

import pytest

from tests.e2e.support import reorganise, until
from tidegate.chain.abi import Call, Reverted
from tidegate.chain.fees import GasTooDear
from tidegate.chain.rpc import connect
from tidegate.chain.sender import OutcomeUnknown, Sender, TransactionFailed
from tidegate.chain.signer import KeySigner

RECIPIENT = "0x" + "77" * 20
ONE_WEI = Call(RECIPIENT, b"", "a payment", value=1)


@asynccontextmanager
async def sender_through(relay, local, unattended=False, **profile):
    signer = (await local.account("payer")).signer
    async with connect(relay.url) as chain:
        chain.profile = chain.profile.model_copy(update={"block_seconds": 0.1} | profile)
        sender = Sender(chain, signer, unattended)
        sender.resend_seconds = 0.3
        yield sender


async def waiting_transactions(local):
    status = await local.chain.request("txpool_status")
    return int(status["pending"], 16) + int(status["queued"], 16)


async def test_many_at_once_share_a_block(local, relays):
    await local.chain.request("evm_setAutomine", False)
    async with sender_through(relays[0], local) as sender:
        sends = asyncio.gather(*(sender.send(ONE_WEI) for _ in range(20)))
        await until(lambda: len(sender._in_flight) == 20)
        await local.chain.request("evm_mine")
        assert len({receipt.block for receipt in await sends}) == 1
    assert await local.chain.balance(RECIPIENT) == 20


async def test_a_revert_is_named_and_costs_nothing(local, deployed):
    nonce = await local.chain.nonce(deployed.admin.address)
    with pytest.raises(Reverted, match="units is 0, but must be from 1 to 131072"):
        await deployed.admin.send(deployed.deployment.pool().queue.submit(bytes(32), 0, 0))
    assert await local.chain.nonce(deployed.admin.address) == nonce


async def test_a_revert_in_its_block_is_named_too(local, deployed):
    queue = deployed.deployment.pool().queue
    await deployed.admin.send(queue.deposit(deployed.admin.address, 5).paying(5))
    await local.chain.request("evm_setAutomine", False)
    send = asyncio.create_task(deployed.admin.send(queue.withdraw(RECIPIENT, 5)))
    await until(lambda: waiting_transactions(local))
    await local.chain.request("anvil_setBalance", queue.address, "0x0")
    await local.chain.request("evm_mine")
    with pytest.raises(TransactionFailed, match=r"reverted in 0x.*InsufficientBalance"):
        await send


async def test_a_send_whose_answer_was_lost_lands_once(local, relays):
    relays[0].swallow = ("eth_sendRawTransaction",)
    async with sender_through(relays[0], local) as sender:
        send = asyncio.create_task(sender.send(ONE_WEI))
        await until(lambda: local.chain.balance(RECIPIENT))
        relays[0].swallow = ()
        assert (await send).gas_used == 21_000
    assert relays[0].calls["eth_sendRawTransaction"] == 2
    assert await local.chain.balance(RECIPIENT) == 1


async def test_a_dropped_transaction_is_sent_again(local, relays):
    relays[0].drop_transactions = True
    async with sender_through(relays[0], local) as sender:
        send = asyncio.create_task(sender.send(ONE_WEI))
        await until(lambda: relays[0].calls["eth_sendRawTransaction"])
        relays[0].drop_transactions = False
        await send
    assert await local.chain.balance(RECIPIENT) == 1


async def test_one_that_fees_have_overtaken_is_replaced(local, relays):
    await local.chain.request("evm_setAutomine", False)
    async with sender_through(relays[0], local) as sender:
        send = asyncio.create_task(sender.send(ONE_WEI))
        await until(lambda: waiting_transactions(local))

        async def mine_a_dear_block():
            await local.chain.request("anvil_setNextBlockBaseFeePerGas", hex(50 * 10**9))
            await local.chain.request("evm_mine")
            return send.done()

        await until(mine_a_dear_block)
        sent = await local.chain.request("eth_getTransactionByHash", send.result().hash)
    assert 50 * 10**9 <= int(sent["maxFeePerGas"], 16) <= 100 * 10**9
    assert await local.chain.balance(RECIPIENT) == 1


async def test_nothing_is_sent_above_the_fee_ceiling(local, relays):
    await local.chain.request("anvil_setNextBlockBaseFeePerGas", hex(101 * 10**9))
    await local.chain.request("evm_mine")
    async with sender_through(relays[0], local) as sender:
        with pytest.raises(GasTooDear, match="101 gwei, above the ceiling of 100"):
            await sender.send(ONE_WEI)
    assert relays[0].calls["eth_sendRawTransaction"] == 0


async def test_a_chain_without_a_base_fee_gets_a_legacy_transaction(local, relays):
    relays[0].hide_base_fee = True
    async with sender_through(relays[0], local) as sender:
        receipt = await sender.send(ONE_WEI)
    assert (await local.chain.request("eth_getTransactionByHash", receipt.hash))["type"] == "0x0"


async def test_a_payment_that_is_reorganised_away_before_its_confirmations_lands_again(local, relays):
    async with sender_through(relays[0], local, confirmations=3) as sender:
        send = asyncio.create_task(sender.send(ONE_WEI))
        await until(lambda: relays[0].calls["eth_getTransactionReceipt"])
        await reorganise(local.chain, 1)
        await until(lambda: local.chain.balance(RECIPIENT))
        assert not send.done()
        await local.chain.request("anvil_mine", 3)
        assert (await send).block == (await local.chain.block()).number - 3
    assert await local.chain.balance(RECIPIENT) == 1


async def test_the_gap_that_a_reorganisation_leaves_is_filled(local, relays):
    async with sender_through(relays[0], local, unattended=True) as sender:
        sender.resend_seconds = 1
        await sender.send(ONE_WEI)
        await reorganise(local.chain, 1)
        await sender.send(ONE_WEI)
    assert await local.chain.balance(RECIPIENT) == 1


async def test_a_transaction_that_may_yet_land_is_not_called_failed(local, relays):
    await local.chain.request("evm_setAutomine", False)
    async with sender_through(relays[0], local) as sender:
        sender.patience = 0.5
        with pytest.raises(OutcomeUnknown, match="look up 0x"):
            await sender.send(ONE_WEI)


async def test_an_account_without_gas_money_is_told(local):
    with pytest.raises(TransactionFailed, match=r"(?i)insufficient funds"):
        await Sender(local.chain, KeySigner("01" * 32)).send(Call(RECIPIENT, b"", "nothing"))


async def test_a_refusal_after_an_unanswered_try_is_not_called_a_failure(local, relays):
    relays[0].swallow = relays[1].refused = ("eth_sendRawTransaction",)
    relays[1].error = "txpool is full"
    async with connect(f"{relays[0].url},{relays[1].url}") as chain:
        send = asyncio.create_task(Sender(chain, (await local.account("payer")).signer).send(ONE_WEI))
        await until(lambda: local.chain.balance(RECIPIENT))
        relays[0].swallow = ()
        assert (await send).gas_used == 21_000
