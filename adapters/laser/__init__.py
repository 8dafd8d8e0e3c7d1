"""The virtual laser: a facility to practise on, whose truth the ensemble has never seen."""
