"""A small laser as a real IOC. The tests steer its misbehaviour through PVs."""

import asyncio
import time

from caproto import AlarmSeverity, AlarmStatus
from caproto.server import PVGroup, pvproperty, run


class Laser(PVGroup):
    focus = pvproperty(value=0.0)
    focus_rbv = pvproperty(value=0.0, read_only=True)
    trigger = pvproperty(value=0)
    shots = pvproperty(value=0, read_only=True)
    emax = pvproperty(value=-1.0, alarm_group="camera")
    spectrum = pvproperty(value=[0.0] * 5)
    axis = pvproperty(value=[1.0, 2.0, 3.0, 4.0, 5.0])
    humidity = pvproperty(value=0.4)
    door = pvproperty(value=1)
    targets = pvproperty(value=1000)
    mood = pvproperty(value=0)  # 1: stage stuck, 2: no frame, 3: an old frame, 4: invalid frame

    @focus_rbv.startup
    async def focus_rbv(self, instance, async_lib):
        print("ready", flush=True)
        while True:
            gap = self.focus.value - instance.value
            if gap and self.mood.value != 1:
                await instance.write(instance.value + max(-2.0, min(2.0, gap)))
            await asyncio.sleep(0.02)

    @trigger.putter
    async def trigger(self, instance, value):
        await self.shots.write(self.shots.value + 1)
        self.exposure = asyncio.create_task(self.expose(self.focus_rbv.value, time.time()))

    async def expose(self, focus, fired_s):
        await asyncio.sleep(0.03)
        mood = self.mood.value
        if mood == 3:
            await self.emax.write(666.0, timestamp=(self.emax.timestamp + fired_s - 0.05) / 2)
        elif mood != 2:
            severity = AlarmSeverity.INVALID_ALARM if mood == 4 else AlarmSeverity.NO_ALARM
            await self.emax.write(100 + focus, severity=severity, status=AlarmStatus.NO_ALARM)
            await self.spectrum.write([focus] * 5)


if __name__ == "__main__":
    run(Laser(prefix="T:").pvdb, interfaces=["127.0.0.1"])
