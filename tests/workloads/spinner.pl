# Spends its time in known places. Takes a step's name, milliseconds, and what that step needs.
use strict;
use warnings;
no warnings 'recursion';

sub name { open my $file, '>', '/proc/self/comm' or die $!; print $file @_; }

sub cpu_time { my @times = times; return $times[0] + $times[1]; }

sub report {
    for (my $depth = 0; my @call = caller $depth; $depth++) {
        print join("\t", 'at', (caller $depth + 1)[3] // '(main)', @call[1, 2]), "\n";
    }
}

sub spin {
    my ($time, $sum) = (@_, 0); report(); name('busy'); for (my $stop = cpu_time() + $time; cpu_time() < $stop; ) { $sum = $sum * 31 + $_ & 0xffff for 1 .. 20000 } name('done'); return $sum;
}

package Stairs {
    sub descend {
        my ($self, $depth, $time) = @_;
        return main::spin($time) + 1 if $depth == 0;
        return $self->descend($depth - 1, $time) + 1;
    }

    # C calls it.
    sub TIESCALAR { my $class = shift; $class->descend(@_); return bless []; }
}

sub chain {
    my ($time, $depth) = @_;
    my $anonymous = sub { tie my $scalar, 'Stairs', $depth, $time; 1 };
    eval { $anonymous->(); 1 } or die $@;
}

sub call0 { $_[0]->() + 1 }
sub call1 { $_[0]->() + 2 }
sub call2 { $_[0]->() + 3 }

# The sub genK is only ever called by callK.
sub collect {
    my ($time) = @_;
    for (my ($serial, $stop) = (0, cpu_time() + $time); cpu_time() < $stop; $serial++) {
        my $name = 'gen' . $serial % 3 . "_$serial";
        my $sub = eval "sub $name { my \$x = 0; \$x += \$_ for 1 .. 8; \$x } \\&$name" or die $@;
        (\&call0, \&call1, \&call2)[$serial % 3]->($sub) for 1 .. 200;
        delete $main::{$name};
    }
}

sub in_thread { spin(@_) + 1 }

sub threads {
    require threads;
    $_->join for map { threads->create(\&in_thread, @_[0 .. 0]) } 1 .. 2;
}

sub doze {
    name('busy');
    select undef, undef, undef, 0.002 for 1 .. $_[0] * 500;
    name('done');
}

my ($step, $milliseconds, @detail) = @ARGV;
main->can($step)->($milliseconds / 1000, @detail);
