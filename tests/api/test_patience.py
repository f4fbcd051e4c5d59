"""When a client that has no answer repeats its request."""

from pilotage.connection.patience import WaitTimer


def test_a_request_is_repeated_soon_after_a_long_outage():
    silence = WaitTimer(ask_again_after=5)
    silence.count("the state folder hangs")
    asked = [seconds for seconds in range(300) if is_time_at(silence, seconds)]
    assert asked == [6, 17, 38, 79, 140, 201, 262]
    silence.count(None)
    assert [seconds for seconds in range(20) if is_time_at(silence, seconds)] == [6, 17]


def is_time_at(silence, seconds):
    silence.seconds = seconds
    return silence.is_time_to_ask_again()
